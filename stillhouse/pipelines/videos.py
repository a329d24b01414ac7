"""Inference with a trained video model."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.finite import checked
from ..sampling.causal import CausalSampler
from .calls import Seeds
from .pipeline import Pipeline

DEFAULT_FPS = 16.0  # Wan's


class VideoPipeline(Pipeline):
    @property
    def fps(self) -> float:
        return self.card.fps or DEFAULT_FPS

    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str],
        seed: int | Seeds = 0,
        steps: int | None = None,
        guidance: float | None = None,
        *,
        height: int | None = None,
        width: int | None = None,
        frames: int | None = None,
        negative_prompt: str | None = None,
    ) -> Tensor:
        """A video for each caption, as floats in [-1, 1], [B, C, T, H, W].

        None means the card's setting. With a dense model that is not causal, a seed gives the
        noise that it gives in diffusers' pipeline.
        """
        size = {"height": height, "width": width, "frames": frames}
        generator = self._generator(steps, guidance, negative_prompt, **size)
        return self._sample(generator, self._conditions(prompts), seed).clamp(-1, 1)

    def stream(
        self,
        prompts: str | Sequence[str],
        seed: int = 0,
        frames: int | None = None,
        *,
        steps: int | None = None,
        height: int | None = None,
        width: int | None = None,
    ) -> Iterator[Tensor]:
        """Yield what `generate` gives, in parts [B, C, t, H, W], each as soon as it is made."""
        generator = self._generator(steps, None, None, height=height, width=width, frames=frames)
        if not isinstance(sampler := generator.sampler, CausalSampler):
            raise UserError(
                "Only a causal model streams, from solver=ode_init or solver=self_forcing. "
                "This one makes all its frames at once: use generate."
            )
        cond = self._conditions(prompts)
        rng = self._rng(seed, range(len(cond)), len(cond))
        chunks = map(checked, sampler.chunks(self.model, generator.shape, cond, rng))

        @torch.no_grad()
        def pixels() -> Iterator[Tensor]:
            for part in self._encoders.decode_chunks(chunks) if self._encoders else chunks:
                yield checked(part).clamp(-1, 1)

        return pixels()
