"""The evaluator that scores and previews a denoiser's samples."""

import functools
import logging
from typing import Any

import torch
from torch import Tensor

from ..base import hub
from ..base.errors import UserError
from ..base.extras import need
from ..config.data_kinds import Datasets
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import SPLITS
from ..data.images import LabelledImages
from ..metrics.clip_scorer import ClipScorer
from ..metrics.features import FeatureScorer, dinov2_features
from ..metrics.pixels import PixelScorer
from ..modalities.evaluator import Evaluator, Preview, Scorer, Split
from ..modalities.long_rollout import LongRollout
from ..models.encoders import loading
from .binding import DataModelBinding
from .clip_scores import with_clip_scores
from .datasets import against_teacher

logger = logging.getLogger(__name__)


def get_evaluator(
    cfg: DenoiserRun, datasets: Datasets, binding: DataModelBinding, ranks: int
) -> Evaluator:
    prompts = tuple(map(str, cfg.generate.prompts or ()))
    splits = {n: Split(datasets[n], getattr(cfg.dataset, n).batch_size) for n in SPLITS[1:]}
    preview = Preview(
        count=cfg.dataset.generate.num_samples or len(prompts) or 16,
        prompts=prompts,
        show_real=not cfg.data_kind.synthetic,
        prompts_file=cfg.generate.prompts_file,
        frames=cfg.generate.frames,
        fps=binding.fps,
        size_multiple=binding.model.size_multiple,
        in_one_sheet=cfg.data_kind.in_one_sheet,
    )
    evaluator = binding.modality.Evaluator(_scorer(cfg, binding), binding.space, splits, preview)
    if binding.space.first_frame and not binding.space.buckets:
        evaluator.shuffled_control = cfg.score.features == "pixels"
    evaluator = with_clip_scores(evaluator, cfg, datasets["train"], ranks)
    if cfg.score.long_rollout and cfg.stays_causal():
        if not evaluator.scorer:
            raise UserError("score.long_rollout needs a score. Set score.features=motion.")
        evaluator.long_rollout = LongRollout(cfg.score.long_rollout, binding.space)
    return evaluator


def _scorer(cfg: DenoiserRun, binding: DataModelBinding) -> Scorer | None:
    train, space = binding.data, binding.space
    if cfg.score.features is None:
        return None
    if cfg.score.features == "pixels" and isinstance(train, LabelledImages):
        return PixelScorer(train)
    if not (train.has_samples or against_teacher(cfg)):
        if cfg.data_kind.holds_out_clips or cfg.execute_only in ("valid", "evaluate"):
            raise UserError(
                "This data has only prompts, so nothing to score against. Set score.features=null, "
                "or for a student compare.against=teacher."
            )
        logger.warning(
            "The data has only prompts, so there is no score, and the last checkpoint is the "
            "result. compare.against=teacher scores a student on its teacher's samples."
        )
        return None
    if cfg.score.features == "pixels":
        return binding.pixel_scorer()
    if cfg.score.features == "motion":
        if len(space.shape) != 4:
            raise UserError(f"score.features=motion needs videos, not {binding.modality.name}.")
        return ClipScorer()
    coloured = train.shape[:1] in ((1,), (3,)) or (space.encoders and space.encoders.has_vae)
    if not (coloured and binding.modality.pictures(torch.empty(0, *space.shape))):
        raise UserError("score.features=dinov2 needs images, and no VAE is known for this data.")
    need("transformers")
    folder, _ = hub.locate(cfg.score.model)  # now, so that training never ends in its absence

    @functools.cache
    def model() -> Any:
        with loading(folder):
            loaded = need("transformers").AutoModel.from_pretrained(folder, trust_remote_code=False)
        return loaded.float().requires_grad_(False).to(space.device)

    def embed(samples: Tensor) -> Tensor:
        pictures = binding.modality.pictures(samples)
        return torch.stack([dinov2_features(model(), each) for each in pictures]).mean(dim=0)

    return FeatureScorer(embed)
