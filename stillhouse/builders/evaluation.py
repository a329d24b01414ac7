"""The judge that scores a run's samples, and draws them."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..base import hub
from ..base.errors import UserError
from ..base.extras import need
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import SPLITS
from ..data.images import LabelledImages, class_labels
from ..metrics.features import FeatureScorer, dinov2_features
from ..metrics.motion import MotionScorer
from ..metrics.pixels import PixelScorer
from ..modalities.evaluator import Evaluator, Scorer, Split
from ..modalities.video import VideoEvaluator
from ..models.encoders import loading
from ..pipelines.latent_space import LatentSpace
from ..pipelines.videos import DEFAULT_FPS
from .binding import DataModelBinding
from .datasets import Datasets
from .videos import get_shots


def get_evaluator(cfg: DenoiserRun, datasets: Datasets, binding: DataModelBinding) -> Evaluator:
    space = binding.space
    prompts = tuple(map(str, cfg.generate.prompts or ()))
    if space.takes == "classes":
        class_labels(prompts, datasets["train"].classes)
    elif prompts and (space.takes == "nothing" or not space.encoders):
        raise UserError("generate.prompts is set, but this model has no way to read a prompt.")
    splits = {n: Split(datasets[n], getattr(cfg.dataset, n).batch_size) for n in SPLITS[1:]}
    num_shown = cfg.dataset.generate.num_samples or len(prompts) or 16
    parts = (_scorer(cfg, datasets, space), space, splits, prompts, num_shown)
    show_real = cfg.datasource.kind != "dummy"
    if not binding.is_video:
        if cfg.generate.prompts_file or cfg.generate.frames:
            raise UserError("generate.prompts_file and generate.frames apply to videos alone.")
        return Evaluator(*parts, show_real)
    need("av")
    shots, shape = get_shots(cfg, binding.empty(), space.encoders)
    in_one_sheet = cfg.datasource.kind == "moving_digits" and not shots and shape == binding.shape
    fps = binding.fps or DEFAULT_FPS
    return VideoEvaluator(
        *parts, show_real, fps=fps, shots=shots, shape=shape, in_one_sheet=in_one_sheet
    )


def _scorer(cfg: DenoiserRun, datasets: Datasets, space: LatentSpace) -> Scorer | None:
    train = datasets["train"]
    if cfg.score.features is None:
        return None
    if cfg.score.features == "pixels" and isinstance(train, LabelledImages):
        return PixelScorer(train)
    if not train.has_samples and getattr(getattr(cfg, "compare", None), "against", "") != "teacher":
        raise UserError(
            "This data has only prompts, so nothing to score against. Set score.features=null."
        )
    if cfg.score.features == "pixels" and cfg.datasource.kind == "moving_digits":
        return MotionScorer()
    if cfg.score.features == "pixels":
        return FeatureScorer(torch.nn.Flatten())
    if train.shape[:1] not in ((1,), (3,)) and not (space.encoders and space.encoders.has_vae):
        raise UserError("score.features=dinov2 needs images, and no VAE is known for this data.")
    need("transformers")
    folder, _ = hub.locate(cfg.score.model)  # now, so that training never ends in its absence

    @functools.cache
    def model() -> Any:
        with loading(folder):
            loaded = need("transformers").AutoModel.from_pretrained(folder, trust_remote_code=False)
        return loaded.float().requires_grad_(False).to(space.device)

    def embed(images: Tensor) -> Tensor:
        if images.ndim == 4:
            return dinov2_features(model(), images)
        frames = images[:, :, [0, images.shape[2] // 2, -1]].unbind(dim=2)
        return torch.stack([dinov2_features(model(), frame) for frame in frames]).mean(dim=0)

    return FeatureScorer(embed)
