"""The straight path x = (1 - sigma) data + sigma noise, whose velocity is noise - data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeVar

import torch
from torch import Tensor

from ..base.expert_files import Expert
from ..base.rng import Rng

Level = TypeVar("Level", float, Tensor)
Times = Literal["uniform", "logit_normal"]

_FINE = 1 << 30  # the steps of a probability that all ranks draw against


def shifted(u: Level, shift: float) -> Level:
    """Bend [0, 1] towards noise, for shift > 1 (Esser et al., 2024, arXiv:2403.03206)."""
    return shift * u / (1 + (shift - 1) * u)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """Reshape `values` [B], or [B, F] for each frame of clips, to broadcast against `like`."""
    if values.ndim == 2:
        return values[:, None, :, None, None]
    return values.view(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Noised:
    """A point on the path between `data` and `noise`."""

    x: Tensor  # [B, ...]
    sigma: Tensor  # [B], or [B, F] for each frame
    data: Tensor
    noise: Tensor

    @classmethod
    def between(cls, data: Tensor, noise: Tensor, sigma: Tensor) -> "Noised":
        return cls(torch.lerp(data, noise, per_sample(sigma, data)), sigma, data, noise)

    @property
    def velocity(self) -> Tensor:
        return self.noise - self.data

    def denoise(self, velocity: Tensor) -> Tensor:
        """The clean estimate that a predicted velocity implies."""
        return self.x - per_sample(self.sigma, self.x) * velocity


@dataclass(frozen=True)
class FlowPath:
    """Draws the noise levels to train at: a time, shifted, then clamped.

    With a `boundary` between two experts, a whole batch lies on one side of it, on all ranks. That
    side is `expert`'s, or else is drawn as often as a level would fall there.
    """

    times: Times = "uniform"
    shift: float = 1.0
    sigma_min: float = 0.0
    sigma_max: float = 1.0
    boundary: float | None = None
    expert: Expert | None = None

    def sigma(self, rng: Rng) -> Tensor:
        if self.boundary is not None:
            return self._on_one_side(self.boundary, rng).clamp(self.sigma_min, self.sigma_max)
        u = rng.uniform() if self.times == "uniform" else rng.normal().sigmoid()
        return shifted(u, self.shift).clamp(self.sigma_min, self.sigma_max)

    def _on_one_side(self, boundary: float, rng: Rng) -> Tensor:
        """Draw from the part of the distribution on one side, through its quantiles."""
        below = shifted(boundary, 1 / self.shift)  # the share of the levels under the boundary
        if self.times == "logit_normal" and 0 < below < 1:
            below = NormalDist().cdf(math.log(below / (1 - below)))
        high = self.expert == "high" if self.expert else rng.shared_index(_FINE) >= below * _FINE
        q = below + (1 - below) * rng.uniform() if high else below * rng.uniform()
        u = q if self.times == "uniform" else torch.special.ndtri(q).sigmoid()
        sigma = shifted(u, self.shift)  # of which only a rounding error can cross the boundary
        return sigma.clamp(boundary, 1) if high else sigma.clamp_max(boundary * (1 - 1e-6))

    def sample(self, data: Tensor, rng: Rng) -> Noised:
        return Noised.between(data, rng.normal(*data.shape[1:]), self.sigma(rng))

    def sample_by_chunk(self, clips: Tensor, chunks: Sequence[range], rng: Rng) -> Noised:
        """Noise each chunk of `clips` [B, C, F, H, W] to a level of its own."""
        levels = [self.sigma(rng)[:, None].expand(-1, len(chunk)) for chunk in chunks]
        return Noised.between(clips, rng.normal(*clips.shape[1:]), torch.cat(levels, dim=1))
