"""How a few-step student makes a sample in training."""

from collections.abc import Callable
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


@dataclass(frozen=True)
class Rolled(Batch):
    fake: Tensor  # the student's samples, detached

    @classmethod
    def of(cls, batch: Batch, fake: Tensor) -> "Rolled":
        return cls(batch.x, batch.cond, batch.rows, fake.detach())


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
        k, shape = self.exit_step(rng), tuple(batch.x.shape[1:])
        if self.mode == "simulate":
            student = _SameText(student) if k and student.caches_text else student
            x = self.sampler.input_at(k, student, shape, batch.cond, rng)
        else:
            x = batch.x.lerp(rng.normal(*shape), self.sampler.sigmas[k])
        return self.sampler.jump(student, x, k, batch.cond)

    def exit_step(self, rng: Rng) -> int:
        """Draw the step that has gradients. It is a rollout's first draw."""
        k = rng.shared_index(self.sampler.steps)
        return self.sampler.steps - 1 if self.last_step_only and self.mode == "simulate" else k

    def trained_part(self, student: Denoiser, rng: Rng, x: Tensor) -> Tensor:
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

    A rollout may go on past the batch's length. It then returns that many of its last frames, the
    window, which is all that the teacher can score.
    """

    sampler: CausalSampler
    same_step_across_blocks: bool = True
    last_step_only: bool = False
    start_gradient_frame: int = 0  # of the window; a chunk that begins before it is not trained
    extra_chunks: int = 0  # the most that come before the window
    # Encodes the last picture of some latent frames alone, where a clip's first latent is special.
    as_first_frame: Callable[[Tensor], Tensor] | None = None

    def __call__(self, student: Denoiser, batch: Batch, rng: Rng) -> Tensor:
        sampler, video = self.sampler, list[Tensor]()
        channels, frames, *size = batch.x.shape[1:]
        before = self.frames_before(student, rng)
        first_trained = before + self._first_trained(student, frames, before)
        for chunk in NextChunk.each(student, (channels, before + frames, *size)):
            if not video or not self.same_step_across_blocks:
                k = self.exit_step(rng)
            x = sampler.input_at(k, chunk, chunk.shape, batch.cond, rng)
            trained = chunk.frames.stop > first_trained
            with torch.set_grad_enabled(trained and torch.is_grad_enabled()):
                video.append(sampler.jump(chunk, x, k, batch.cond))
            chunk.commit(video[-1], batch.cond, sampler.context_noise, rng)
        x = torch.cat(video, dim=2)
        if not (before and self.as_first_frame):
            return x[:, :, before:]
        with torch.no_grad():
            first = self.as_first_frame(x[:, :, : before + 1])
        return torch.cat([first, x[:, :, before + 1 :]], dim=2)

    def exit_step(self, rng: Rng) -> int:
        """Draw the step that has gradients. The first chunk's is a rollout's first draw."""
        steps = self.sampler.steps
        return steps - 1 if self.last_step_only else rng.shared_index(steps)

    def frames_before(self, student: Denoiser, rng: Rng) -> int:
        """Draw how many frames come before the window. Each call with one `rng` gives the same."""
        assert student.causal
        chunks = rng.fork("length").shared_index(self.extra_chunks + 1) if self.extra_chunks else 0
        return chunks * student.causal.chunk_size

    def trained_part(self, student: Denoiser, rng: Rng, x: Tensor) -> Tensor:
        """The frames of some windows [B, C, F, H, W] that have gradients."""
        return x[:, :, self._first_trained(student, x.shape[2], self.frames_before(student, rng)) :]

    def _first_trained(self, student: Denoiser, frames: int, before: int) -> int:
        """The window's first frame with gradients. A chunk with a frame encoded anew has none."""
        assert student.causal
        least = max(self.start_gradient_frame, 1 if before and self.as_first_frame else 0)
        return min(chunk.start for chunk in student.causal.chunks(frames) if chunk.start >= least)
