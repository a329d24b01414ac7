"""Inference with a trained image model."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from ..base.devices import pick_device
from ..base.errors import UserError, unknown
from ..base.rng import Rng
from ..data.images import class_labels
from ..models import empty_model
from ..models.base import Denoiser
from ..models.weights import fill, read_weights
from .cards import ModelCard
from .references import Reference, resolve

_BATCH_SIZE = 256
_DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}


class ImagePipeline:
    def __init__(self, model: Denoiser, card: ModelCard, device: torch.device) -> None:
        self.model, self.card, self.device = model, card, device
        self._sampler = card.build_sampler()

    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str],
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> Tensor:
        """One image for each class name, as floats in [-1, 1], [B, C, H, W].

        None means the card's setting. An image depends on the seed and on its place in `prompts`,
        not on the other prompts.
        """
        if isinstance(prompts, Integral):
            raise UserError(f"This model takes class names, such as {self.card.classes[0]!r}.")
        labels = class_labels([prompts] if isinstance(prompts, str) else prompts, self.card.classes)
        if not len(labels):
            raise UserError("Give at least one prompt.")
        if steps is not None and not (isinstance(steps, Integral) and steps >= 1):
            raise UserError(f"steps={steps!r} must be a whole number of at least 1.")
        if guidance is not None and not (isinstance(guidance, Real) and 0 <= guidance < math.inf):
            raise UserError(f"guidance={guidance!r} must be a number of at least 0; 1 means none.")
        sampler = self._sampler.adjusted(steps, guidance)
        rng = Rng(int(seed), "sample", device=self.device)
        images = []
        for start in range(0, len(labels), _BATCH_SIZE):
            cond = labels[start : start + _BATCH_SIZE].to(self.device)
            images.append(sampler(self.model, cond, rng.at(range(start, start + len(cond)))))
        return torch.cat(images).clamp(-1, 1)


def load(
    ref: Reference,
    step: int | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> ImagePipeline:
    """Load a run's best checkpoint, or its checkpoint at `step`, for inference."""
    saved, target = resolve(ref, step), pick_device(device)
    dtype_name = str(dtype or "float32").removeprefix("torch.")
    if dtype_name not in _DTYPES:
        raise unknown("dtype", dtype_name, _DTYPES)
    model = empty_model(saved.card.model_family, saved.card.model_config)
    model.to(_DTYPES[dtype_name]).to_empty(device=target)
    fill(model, read_weights(saved.weights), saved.weights)
    return ImagePipeline(model.requires_grad_(False).eval(), saved.card, target)
