"""The base of every denoiser's pipeline: it checks a call, and samples it in batches."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.errors import UserError
from ..base.finite import checked
from ..base.rng import CPU, Rng, StackedRng, StockRng
from ..cards.card import ModelCard
from ..cards.guidance import warn_if_unguidable
from ..data.images import class_labels
from ..models.autoencoder import Autoencoder
from ..models.base import Denoiser
from ..models.encoders import Encoders
from ..sampling.generator import Generator
from ..sampling.guidance import in_place_of_text, with_second_scale
from ..sampling.scheduler import SchedulerSampler
from .calls import Seeds, pass_size
from .sizes import is_count, sized

_PIXELS_PER_PASS = 1 << 18
_MAX_BATCH = 256


class Pipeline:
    def __init__(
        self, model: Denoiser, card: ModelCard, device: torch.device, vae: Autoencoder | None = None
    ) -> None:
        self.model, self.card, self.device = model, card, device
        self._sampler = card.build_sampler()
        link, fix = card.encoders, bool(card.fix_prompts)
        widen = card.family.widens_text and next(model.parameters()).element_size() > 2
        self._encoders = (
            Encoders(link, device, fix_prompts=fix, widen_text=widen, vae=vae) if link else None
        )
        self._checked_guidance: set[float | None] = {None}

    @property
    def factor(self) -> int:
        return self._encoders.factor if self._encoders else 1

    def batch_size(
        self,
        steps: int | None = None,
        guidance: float | None = None,
        negative_prompt: str | None = None,
        **size: Any,
    ) -> int:
        """Check the settings of a call, and tell how many samples it makes at once."""
        generator = self._generator(steps, guidance, negative_prompt, **size)
        if isinstance(generator.sampler, SchedulerSampler):
            generator.sampler.prepared(self.model, generator.shape)
        return self._batch_size(generator)

    def _batch_size(self, generator: Generator) -> int:
        pixels = math.prod(generator.shape[1:]) * self.factor**2
        return min(max(_PIXELS_PER_PASS // pixels, 1), _MAX_BATCH)

    def _shape(self, **size: Any) -> tuple[int, ...]:
        return sized(self.model.shape, self.model.size_multiple, self._encoders, **size)

    def _generator(
        self,
        steps: int | None,
        guidance: float | None,
        negative_prompt: str | None,
        guidance_2: float | None = None,
        **size: Any,
    ) -> Generator:
        """Check the settings of one call, and return the generator that they describe."""
        if steps is not None and not is_count(steps):
            raise UserError(f"steps={steps!r} must be a whole number of at least 1.")
        for name, w in (("guidance", guidance), ("guidance_2", guidance_2)):
            if w is not None and not (isinstance(w, Real) and 0 <= w < math.inf):
                raise UserError(f"{name}={w!r} must be a number of at least 0; 1 means none.")
        if guidance not in (None, 1) and self.model.takes == "nothing":
            raise UserError("This model is unconditional, so it has no guidance. Leave it out.")
        model, encoders = self.model, self._encoders
        sampler = self._sampler.adjusted(steps, guidance)
        sampler = sampler.adjusted(
            None, with_second_scale(sampler.guidance, guidance_2, model, "guidance_2")
        )
        if guidance not in self._checked_guidance:
            self._checked_guidance.add(guidance)
            warn_if_unguidable(self.card, "this model", "guidance", sampler.guidance)
        shape = self._shape(**size)
        guides = model.takes == "text" and model.guides_at(sampler.guidance)
        if negative_prompt is not None and not guides:
            needed = "other than" if model.guides_below_one else "above"
            raise UserError(f"negative_prompt needs a model of text, and a guidance {needed} 1.")
        prompt = self.card.negative_prompt if negative_prompt is None else negative_prompt
        if (
            prompt is None
            and encoders
            and model.null_is_empty_prompt
            and not model.embedded_guidance
        ):
            prompt = encoders.empty_prompt
        if prompt is None or not encoders or model.takes != "text":
            return Generator(model, sampler, shape)
        negative = in_place_of_text(lambda: encoders.embed_negative(prompt).float().to(self.device))
        return Generator(model, sampler, shape, negative)

    def _sample(self, generator: Generator, cond: Condition, seed: int | Seeds) -> Tensor:
        """Make and decode the samples, a few at a time."""
        size, samples = pass_size(seed, self._batch_size(generator)), []
        for start in range(0, len(cond), size):
            rows = range(start, min(start + size, len(cond)))
            x = generator(cond[start : rows.stop].to(self.device), self._rng(seed, rows, len(cond)))
            samples.append(checked(self._encoders.decode(checked(x)) if self._encoders else x))
        return torch.cat(samples)

    def _rng(self, seed: int | Seeds, rows: range, total: int) -> Rng:
        if isinstance(seed, Seeds):
            alone = [self._seeded(seed[row], range(1), 1, CPU) for row in rows]
            return StackedRng(alone, self.device)
        return self._seeded(seed, rows, total, self.device)

    def _seeded(self, seed: int, rows: range, total: int, device: torch.device) -> Rng:
        if self.card.family.stock_noise and not self.model.causal:
            return StockRng(int(seed), total, rows, device)
        return Rng(int(seed), "sample", rows=rows, device=device)

    def _conditions(self, prompts: str | Sequence[str] | int) -> Condition:
        takes = self.model.takes
        if takes == "nothing":
            if not (isinstance(prompts, Integral) and is_count(prompts)):
                raise UserError("This model is unconditional. Give a count in place of prompts.")
            return Condition(int(prompts))
        if isinstance(prompts, int | Integral):
            wanted = (
                f"class names, such as {self.card.classes[0]!r}" if self.card.classes else takes
            )
            raise UserError(f"This model takes {wanted}, not a count.")
        names = [prompts] if isinstance(prompts, str) else list(prompts)
        if not names:
            raise UserError("The list of prompts is empty. Give at least one prompt.")
        if takes == "classes":
            return Condition(label=class_labels(names, self.card.classes))
        if self._encoders is None:
            raise UserError(
                "This model was trained on embedded texts, and its card names no encoders that "
                "would embed a prompt."
            )
        return self._encoders.embed([str(name) for name in names])
