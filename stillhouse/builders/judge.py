"""The judge that scores a run's samples, and draws them."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..base import hub
from ..base.errors import UserError
from ..base.extras import need
from ..data.images import LabelledImages, class_labels
from ..metrics.features import FeatureScorer, dinov2_features
from ..metrics.pixels import PixelScorer
from ..pipelines.encoders import loading
from ..pipelines.space import Space
from ..solvers.judge import ImageJudge, Scorer, Split
from .datasets import SPLITS, Datasets
from .schema import RunConfig


def get_judge(cfg: RunConfig, datasets: Datasets, space: Space) -> ImageJudge:
    prompts = tuple(map(str, cfg.generate.prompts or ()))
    if space.takes == "classes":
        class_labels(prompts, datasets["train"].classes)
    elif prompts and (space.takes == "nothing" or not space.encoders):
        raise UserError("generate.prompts is set, but this model has no way to read a prompt.")
    splits = {n: Split(datasets[n], getattr(cfg.dataset, n).batch_size) for n in SPLITS[1:]}
    num_shown = cfg.dataset.generate.num_samples or len(prompts) or 16
    scorer = _scorer(cfg, datasets, space)
    return ImageJudge(scorer, space, splits, prompts, num_shown, cfg.datasource.kind != "dummy")


def _scorer(cfg: RunConfig, datasets: Datasets, space: Space) -> Scorer | None:
    train = datasets["train"]
    if cfg.score.features is None:
        return None
    if cfg.score.features == "pixels" and isinstance(train, LabelledImages):
        return PixelScorer(train)
    if cfg.score.features == "pixels":
        return FeatureScorer(torch.nn.Flatten())
    if train.shape[0] not in (1, 3) and not (space.encoders and space.encoders.has_vae):
        raise UserError("score.features=dinov2 needs images, and no VAE is known for this data.")
    need("transformers")
    folder, _ = hub.locate(cfg.score.model)  # now, so that training never ends in its absence

    @functools.cache
    def model() -> Any:
        with loading(folder):
            loaded = need("transformers").AutoModel.from_pretrained(folder, trust_remote_code=False)
        return loaded.float().requires_grad_(False).to(space.device)

    def embed(images: Tensor) -> Tensor:
        return dinov2_features(model(), images)

    return FeatureScorer(embed)
