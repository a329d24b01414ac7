"""Samplers: many ODE steps for a flow model, a few fixed jumps for a distilled one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.errors import UserError
from ..base.rng import Rng
from ..base.schema import Count, Guidance, Positive
from ..models.base import Denoiser
from .guidance import Negative, guided
from .path import shifted
from .scheduler import SchedulerSampler

Shape = tuple[int, ...]  # of one sample


@dataclass(frozen=True)
class FlowSampler:
    """Integrates the velocity down to sigma = 0, over the model's own levels, shifted."""

    method: Literal["euler", "heun"]
    steps: Count
    shift: Positive
    guidance: Guidance

    def __call__(
        self, model: Denoiser, shape: Shape, cond: Condition, rng: Rng, negative: Negative = None
    ) -> Tensor:
        return self.solve(model, rng.normal(*shape), cond, negative)

    def solve(self, model: Denoiser, noise: Tensor, cond: Condition, negative: Negative) -> Tensor:
        def velocity(x: Tensor, sigma: float) -> Tensor:
            return guided(model, x, x.new_full((len(x),), sigma), cond, self.guidance, negative)

        sigmas = self.levels(model, tuple(noise.shape[1:]))
        x = model.start(noise, sigmas[0])
        for sigma, following in pairwise([*sigmas, 0.0]):
            v = velocity(x, sigma)
            # The last step stays Euler's: at sigma = 0 the input says nothing about the noise.
            if self.method == "heun" and following > 0:
                v = (v + velocity(x + (following - sigma) * v, following)) / 2
            x = x + (following - sigma) * v
        return x

    def levels(self, model: Denoiser, shape: Shape) -> list[float]:
        return [shifted(level, self.shift) for level in model.levels(self.steps, shape)]

    def adjusted(self, steps: int | None, guidance: Guidance | None) -> "FlowSampler":
        return replace(
            self,
            steps=self.steps if steps is None else steps,
            guidance=self.guidance if guidance is None else guidance,
        )


@dataclass(frozen=True)
class RoundedFlowSampler(FlowSampler):
    """Rounds its shifted levels to the model's timesteps, so that a stock pipeline can take them.

    Levels that fall on one timestep make one step.
    """

    round_levels: bool = True

    def levels(self, model: Denoiser, shape: Shape) -> list[float]:
        exact = super().levels(model, shape)
        return list(dict.fromkeys(map(model.nearest_level, exact))) if self.round_levels else exact


@dataclass(frozen=True)
class FewStepSampler:
    """Jumps to a clean estimate, noises it to the next level, and repeats. Never guided.

    `stochastic` noises with fresh noise; `ode` with the noise that the jump implied.
    """

    method: Literal["stochastic", "ode"]
    sigmas: tuple[float, ...]

    def __post_init__(self) -> None:
        check_descending("sigmas", self.sigmas, top=1)

    @property
    def steps(self) -> int:
        return len(self.sigmas)

    @property
    def guidance(self) -> float:
        return 1.0

    def __call__(
        self, model: Denoiser, shape: Shape, cond: Condition, rng: Rng, negative: Negative = None
    ) -> Tensor:
        last = self.steps - 1
        return self.jump(model, self.input_at(last, model, shape, cond, rng), last, cond)

    def levels(self, model: Denoiser, shape: Shape) -> list[float]:
        return list(self.sigmas)

    def jump(self, model: Denoiser, x: Tensor, k: int, cond: Condition) -> Tensor:
        """The clean estimate from the input of step `k`."""
        velocity: Tensor = model(x, x.new_full((len(x),), self.sigmas[k]), cond)
        return x - self.sigmas[k] * velocity

    @torch.no_grad()
    def input_at(self, k: int, model: Denoiser, shape: Shape, cond: Condition, rng: Rng) -> Tensor:
        """The input of step `k` at inference, after `k` passes."""
        x = model.start(rng.normal(*shape), self.sigmas[0])
        for i, (sigma, following) in enumerate(pairwise(self.sigmas[: k + 1])):
            clean = self.jump(model, x, i, cond)
            if self.method == "stochastic":
                noise = model.later_noise(rng.normal(*shape))
            else:
                noise = (x - (1 - sigma) * clean) / sigma
            x = torch.lerp(clean, noise, following)
        return x

    def adjusted(self, steps: int | None, guidance: Guidance | None) -> "FewStepSampler":
        """Stop after fewer steps, at a clean estimate. More steps, or guidance, are refused."""
        if guidance not in (None, 1):
            raise UserError(
                f"guidance={guidance} does not apply to a distilled model, whose guidance was "
                "set in training. Leave it out."
            )
        if steps is not None and steps > self.steps:
            raise UserError(
                f"steps={steps} is more than the {self.steps} that this model was distilled for."
            )
        return replace(self, sigmas=self.sigmas[:steps])


Sampler = FlowSampler | FewStepSampler | SchedulerSampler


def check_descending(key: str, levels: Sequence[float], top: float) -> None:
    valid = sorted({level for level in levels if 0 < level <= top}, reverse=True) or [top]
    if list(levels) != valid:
        given, fixed = (",".join(f"{n:g}" for n in numbers) for numbers in (levels, valid))
        raise UserError(
            f"{key}=[{given}] must descend strictly, from at most {top} to above 0. "
            f"Did you mean [{fixed}]?"
        )
