"""Sampling a video a chunk at a time, each from the cached keys and values of those before it."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..base.schema import Decay
from ..models.base import Denoiser
from ..models.causal import KVCache
from .guidance import Negative, for_guidance
from .samplers import FewStepSampler, FlowSampler, Shape


class NextChunk(Denoiser):
    """A causal model, as a denoiser of the `frames` that follow its cache."""

    def __init__(self, model: Denoiser, cache: KVCache, frames: range, video: Shape) -> None:
        super().__init__()
        self.model, self.cache, self.frames = model, cache, frames
        self.shape, self.is_last = (video[0], len(frames), *video[2:]), frames.stop == video[1]

    @classmethod
    def each(cls, model: Denoiser, video: Shape) -> Iterator["NextChunk"]:
        """The chunks of one batch of videos of this shape, which share a cache."""
        assert model.causal
        cache = KVCache()
        return (cls(model, cache, frames, video) for frames in model.causal.chunks(video[1]))

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        velocity: Tensor = self.model(x, sigma, cond, cache=self.cache)
        return velocity

    @torch.no_grad()
    def commit(self, clean: Tensor, cond: Condition, sigma: float, rng: Rng) -> None:
        """Encode the finished chunk, noised to `sigma`, into the cache, if another follows.

        Under guidance, `cond` and the cache have two rows for each clip.
        """
        if not self.is_last:
            x = clean.lerp(rng.normal(*self.shape), sigma) if sigma else clean.detach()
            x = x if len(x) == len(cond) else torch.cat([x, x])
            level = x.new_full((len(x),), sigma)
            self.model(x, level, cond, cache=self.cache, commit=True, predict=False)


@dataclass(frozen=True)
class CausalSampler(FewStepSampler):
    context_noise: Decay = 0.0  # the sigma at which finished chunks are remembered

    def __call__(
        self, model: Denoiser, shape: Shape, cond: Condition, rng: Rng, negative: Negative = None
    ) -> Tensor:
        return torch.cat(list(self.chunks(model, shape, cond, rng)), dim=2)

    def chunks(
        self, model: Denoiser, shape: Shape, cond: Condition, rng: Rng, negative: Negative = None
    ) -> Iterator[Tensor]:
        for chunk in NextChunk.each(model, shape):
            yield (clean := super().__call__(chunk, chunk.shape, cond, rng))
            chunk.commit(clean, cond, self.context_noise, rng)


@dataclass(frozen=True)
class CausalFlowSampler(FlowSampler):
    """Integrates each chunk's flow in turn, for a causal model that takes many steps."""

    context_noise: Decay = 0.0

    def __call__(
        self, model: Denoiser, shape: Shape, cond: Condition, rng: Rng, negative: Negative = None
    ) -> Tensor:
        return torch.cat(list(self.chunks(model, shape, cond, rng, negative)), dim=2)

    def chunks(
        self, model: Denoiser, shape: Shape, cond: Condition, rng: Rng, negative: Negative = None
    ) -> Iterator[Tensor]:
        both = for_guidance(model, cond, self.guidance, negative)
        for chunk in NextChunk.each(model, shape):
            yield (clean := self.solve(chunk, rng.normal(*chunk.shape), cond, negative))
            chunk.commit(clean, both, self.context_noise, rng)


ChunkSampler = CausalSampler | CausalFlowSampler
