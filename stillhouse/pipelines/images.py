"""Inference with a trained image model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .calls import Seeds
from .pipeline import Pipeline


class ImagePipeline(Pipeline):
    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str] | int,
        seed: int | Seeds = 0,
        steps: int | None = None,
        guidance: float | None = None,
        *,
        height: int | None = None,
        width: int | None = None,
        negative_prompt: str | None = None,
    ) -> Tensor:
        """Generate an image for each caption or class name: floats [B, C, H, W] in [-1, 1].

        An unconditional model takes a count. None means the card's setting. On the architectures
        of diffusers, a seed gives the noise that it gives in their pipelines.
        """
        cond = self._conditions(prompts)
        generator = self._generator(steps, guidance, negative_prompt, height=height, width=width)
        return self._sample(generator, cond, seed).clamp(-1, 1)
