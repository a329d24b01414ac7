"""Inference with a trained image model."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real

import torch
from torch import Tensor

from ..base.devices import pick_device
from ..base.errors import UserError, unknown
from ..base.rng import Rng, StockRng
from ..data.batch import no_labels
from ..data.images import class_labels
from ..models import ADAPTED
from ..models.base import Denoiser
from ..models.weights import fill, materialise
from ..sampling.samplers import FlowSampler
from .cards import ModelCard
from .encoders import Encoders
from .references import Reference, resolve

_PIXELS_PER_PASS = 1 << 18
_MAX_BATCH = 256
_DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}


class ImagePipeline:
    def __init__(self, model: Denoiser, card: ModelCard, device: torch.device) -> None:
        self.model, self.card, self.device = model, card, device
        self._sampler = card.build_sampler()
        self._encoders = Encoders(card.encoders, device) if card.encoders else None

    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str] | int,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        *,
        height: int | None = None,
        width: int | None = None,
        negative_prompt: str | None = None,
    ) -> Tensor:
        """An image for each caption or class name, as floats in [-1, 1], [B, C, H, W].

        An unconditional model takes a count. None means the card's setting. On the architectures
        of diffusers, a seed gives the noise that it gives in their pipelines.
        """
        cond = self._conditions(prompts)
        if steps is not None and not _is_count(steps):
            raise UserError(f"steps={steps!r} must be a whole number of at least 1.")
        if guidance is not None and not (isinstance(guidance, Real) and 0 <= guidance < math.inf):
            raise UserError(f"guidance={guidance!r} must be a number of at least 0; 1 means none.")
        if guidance not in (None, 1) and self.model.takes == "nothing":
            raise UserError("This model is unconditional, so it has no guidance. Leave it out.")
        sampler, factor = self._sampler.adjusted(steps, guidance), self.factor
        model = copy.copy(self.model)  # the same weights, with this call's size and negative prompt
        model.shape = (model.shape[0], self._side("height", height), self._side("width", width))
        guided = isinstance(sampler, FlowSampler) and sampler.guidance != 1
        if negative_prompt is not None and not (guided and model.takes == "text"):
            raise UserError("negative_prompt needs a model of text, and a guidance other than 1.")
        if self._encoders and negative_prompt is not None:
            model.null = partial(self._embed, negative_prompt)
        elif self._encoders and self.card.model_family in ADAPTED:
            model.null = partial(self._embed, self._encoders.negative_prompt)

        size = min(max(_PIXELS_PER_PASS // (math.prod(model.shape[1:]) * factor**2), 1), _MAX_BATCH)
        images = []
        for start in range(0, len(cond), size):
            rows = range(start, min(start + size, len(cond)))
            rng = Rng(int(seed), "sample", rows=rows, device=self.device)
            if self.card.model_family in ADAPTED:
                rng = StockRng(int(seed), len(cond), rows, self.device)
            x = sampler(model, cond[start : rows.stop].to(self.device), rng)
            images.append(self._encoders.decode(x) if self._encoders else x)
        return torch.cat(images).clamp(-1, 1)

    @property
    def factor(self) -> int:
        return self._encoders.factor if self._encoders else 1

    def _embed(self, prompt: str) -> Tensor:
        assert self._encoders
        return self._encoders.embed([prompt])[0]

    def _conditions(self, prompts: str | Sequence[str] | int) -> Tensor:
        takes = self.model.takes
        if takes == "nothing":
            if not (isinstance(prompts, Integral) and _is_count(prompts)):
                raise UserError("This model is unconditional. Give a count in place of prompts.")
            return no_labels(int(prompts))
        if isinstance(prompts, int | Integral):
            wanted = (
                f"class names, such as {self.card.classes[0]!r}" if self.card.classes else takes
            )
            raise UserError(f"This model takes {wanted}, not a count.")
        names = [prompts] if isinstance(prompts, str) else list(prompts)
        if not names:
            raise UserError("Give at least one prompt.")
        if takes == "classes":
            return class_labels(names, self.card.classes)
        if self._encoders is None:
            raise UserError(
                "This model was trained on embedded texts, and its card names no encoders that "
                "would embed a prompt."
            )
        return self._encoders.embed([str(name) for name in names])

    def _side(self, name: str, pixels: int | None) -> int:
        own = self.model.shape[1 if name == "height" else 2]
        if pixels is None or pixels == own * self.factor:
            return own
        if self.model.size_multiple is None:
            raise UserError(f"{name}={pixels}: this model makes {own * self.factor} and no other.")
        multiple = self.model.size_multiple * self.factor
        if not _is_count(pixels) or pixels % multiple:
            raise UserError(f"{name}={pixels!r} must be a positive multiple of {multiple}.")
        return pixels // self.factor


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def load(
    ref: Reference | ModelCard,
    step: int | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> ImagePipeline:
    """Load a model for inference: for a run, its best checkpoint or that at `step`."""
    saved, target = resolve(ref, step), pick_device(device)
    dtype_name = str(dtype or "float32").removeprefix("torch.")
    if dtype_name not in _DTYPES:
        raise unknown("dtype", dtype_name, _DTYPES)
    model = saved.empty()
    for parameter in model.parameters():  # and not the buffers, which hold a schedule
        parameter.data = parameter.data.to(_DTYPES[dtype_name])
    materialise(model, target)
    fill(model, saved.tensors(), saved.weights)
    return ImagePipeline(model.requires_grad_(False).eval(), saved.card, target)
