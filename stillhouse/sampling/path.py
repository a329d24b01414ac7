"""The straight path x = (1 - sigma) data + sigma noise, whose velocity is noise - data."""

from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch import Tensor

from ..base.rng import Rng

Level = TypeVar("Level", float, Tensor)
Times = Literal["uniform", "logit_normal"]


def shifted(u: Level, shift: float) -> Level:
    """Bend [0, 1] towards noise, for shift > 1 (Esser et al., 2024, arXiv:2403.03206)."""
    return shift * u / (1 + (shift - 1) * u)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """Reshape `values` [B] to [B, 1, ...], to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Noised:
    """A point on the path between `data` and `noise`."""

    x: Tensor  # [B, ...]
    sigma: Tensor  # [B]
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
    """Draws the noise levels to train at: a time, shifted, then clamped."""

    times: Times = "uniform"
    shift: float = 1.0
    sigma_min: float = 0.0
    sigma_max: float = 1.0

    def sigma(self, rng: Rng) -> Tensor:
        u = rng.uniform() if self.times == "uniform" else rng.normal().sigmoid()
        return shifted(u, self.shift).clamp(self.sigma_min, self.sigma_max)

    def sample(self, data: Tensor, rng: Rng) -> Noised:
        return Noised.between(data, rng.normal(*data.shape[1:]), self.sigma(rng))
