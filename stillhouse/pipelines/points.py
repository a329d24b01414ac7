"""Inference with a model of points: samples that are neither images nor videos."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .calls import Seeds
from .pipeline import Pipeline


class PointPipeline(Pipeline):
    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str] | int,
        seed: int | Seeds = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> Tensor:
        """Make a sample [B, ...] for each prompt, or for an unconditional model, so many."""
        cond = self._conditions(prompts)
        return self._sample(self._generator(steps, guidance, None), cond, seed)
