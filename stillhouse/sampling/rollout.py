"""How a few-step student makes a sample in training."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..data.batch import Batch
from ..models.base import Denoiser
from ..models.causal import TextCache
from .causal import CausalSampler, NextChunk
from .samplers import FewStepSampler


class _SameText(Denoiser):
    """A model that projects its text once, for the passes of one rollout."""

    def __init__(self, model: Denoiser) -> None:
        super().__init__()
        self.model, self.cache = model, TextCache()

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        velocity: Tensor = self.model(x, sigma, cond, cache=self.cache)
        return velocity

    def start(self, noise: Tensor, sigma: float) -> Tensor:
        return self.model.start(noise, sigma)

    def later_noise(self, noise: Tensor) -> Tensor:
        return self.model.later_noise(noise)


@dataclass(frozen=True)
class Rollout:
    """Draws a step k and returns the clean estimate there. Only that pass has gradients.

    `simulate` reaches step k with the sampler, as inference does. `data_latent` noises real data
    instead, which saves k passes but trains on inputs that inference never sees.
    """

    sampler: FewStepSampler
    mode: Literal["simulate", "data_latent"]
    last_step_only: bool = False  # for `simulate`; on real data, it would leave the rest untrained

    def __call__(self, student: Denoiser, batch: Batch, rng: Rng) -> Tensor:
        k, shape = rng.shared_index(self.sampler.steps), tuple(batch.x.shape[1:])
        if self.mode == "simulate":
            k = self.sampler.steps - 1 if self.last_step_only else k
            student = _SameText(student) if k and student.caches_text else student
            x = self.sampler.input_at(k, student, shape, batch.cond, rng)
        else:
            x = batch.x.lerp(rng.normal(*shape), self.sampler.sigmas[k])
        return self.sampler.jump(student, x, k, batch.cond)

    def trained_part(self, student: Denoiser, x: Tensor) -> Tensor:
        """The part of a sample that has gradients, which here is all of it."""
        return x

    def neglects_an_expert(self, student: Denoiser) -> bool:
        """Whether one of two experts takes a step of the sampler, and never gets a gradient."""
        if student.boundary is None or not (self.last_step_only and self.mode == "simulate"):
            return False
        high = torch.tensor(self.sampler.sigmas) >= student.boundary  # in float32, as it is routed
        return bool(high[0] != high[-1])


@dataclass(frozen=True)
class CausalRollout:
    """Self-Forcing (Huang et al., 2025, arXiv:2506.08009, algorithm 1).

    Each chunk follows the student's own earlier chunks, as at inference, and leaves the sampler
    at a drawn step. Only that pass has gradients, and none cross the cache.
    """

    sampler: CausalSampler
    same_step_across_blocks: bool = True
    last_step_only: bool = False
    start_gradient_frame: int = 0  # a chunk that begins before it is not trained

    def __call__(self, student: Denoiser, batch: Batch, rng: Rng) -> Tensor:
        sampler, video = self.sampler, list[Tensor]()
        for chunk in NextChunk.each(student, tuple(batch.x.shape[1:])):
            if not video or not self.same_step_across_blocks:
                k = sampler.steps - 1 if self.last_step_only else rng.shared_index(sampler.steps)
            x = sampler.input_at(k, chunk, chunk.shape, batch.cond, rng)
            trained = chunk.frames.start >= self.start_gradient_frame
            with torch.set_grad_enabled(trained and torch.is_grad_enabled()):
                video.append(sampler.jump(chunk, x, k, batch.cond))
            chunk.commit(video[-1], batch.cond, sampler.context_noise, rng)
        return torch.cat(video, dim=2)

    def trained_part(self, student: Denoiser, x: Tensor) -> Tensor:
        """The frames of some videos [B, C, F, H, W] that have gradients."""
        assert student.causal
        starts = (chunk.start for chunk in student.causal.chunks(x.shape[2]))
        return x[:, :, min(start for start in starts if start >= self.start_gradient_frame) :]
