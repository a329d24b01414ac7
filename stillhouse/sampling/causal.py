"""Sampling a video a chunk at a time, each from the cached keys and values of those before it."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..base.rng import Rng
from ..base.schema import Decay
from ..models.base import Denoiser
from ..models.causal import KVCache
from .samplers import FewStepSampler


class NextChunk(Denoiser):
    """A causal model, as a denoiser of the `frames` that follow its cache."""

    def __init__(self, model: Denoiser, cache: KVCache, frames: range) -> None:
        super().__init__()
        self.model, self.cache, self.frames = model, cache, frames
        self.shape = (model.shape[0], len(frames), *model.shape[2:])

    @classmethod
    def each(cls, model: Denoiser) -> Iterator["NextChunk"]:
        """The chunks of one batch of videos, which share a cache."""
        assert model.causal
        cache = KVCache()
        return (cls(model, cache, frames) for frames in model.causal.chunks(model.shape[1]))

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Tensor, features: list[Tensor] | None = None
    ) -> Tensor:
        velocity: Tensor = self.model(x, sigma, cond, cache=self.cache)
        return velocity

    @torch.no_grad()
    def commit(self, clean: Tensor, cond: Tensor, sigma: float, rng: Rng) -> None:
        """Encode the finished chunk, noised to `sigma`, into the cache, if another follows."""
        if self.frames.stop < self.model.shape[1]:
            x = clean.lerp(rng.normal(*self.shape), sigma) if sigma else clean.detach()
            self.model(x, x.new_full((len(x),), sigma), cond, cache=self.cache, commit=True)


@dataclass(frozen=True)
class CausalSampler(FewStepSampler):
    context_noise: Decay = 0.0  # the sigma at which finished chunks are remembered

    def __call__(self, model: Denoiser, cond: Tensor, rng: Rng) -> Tensor:
        return torch.cat(list(self.chunks(model, cond, rng)), dim=2)

    def chunks(self, model: Denoiser, cond: Tensor, rng: Rng) -> Iterator[Tensor]:
        for chunk in NextChunk.each(model):
            yield (clean := super().__call__(chunk, cond, rng))
            chunk.commit(clean, cond, self.context_noise, rng)
