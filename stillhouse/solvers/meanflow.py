"""MeanFlow (Geng et al., 2025, arXiv:2505.13447), and its variants iMF (arXiv:2512.02012) and
AnyFlow's first stage (arXiv:2605.13724).

The network u(x, sigma, r) is the mean velocity over [r, sigma]. It regresses the MeanFlow identity,
u = v - (sigma - r) du/dsigma, whose derivative follows the flow and holds r fixed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..modalities.comparison import Alone, Comparison
from ..models.base import Denoiser
from ..sampling.guidance import Negative, guided
from ..sampling.levels import Levels
from ..sampling.path import Noised, per_sample
from ..sampling.tangents import time_derivative

Direction = Literal["target", "model", "sample"]  # MeanFlow's, iMF's and AnyFlow's


@dataclass(frozen=True)
class Intervals:
    """Draws intervals [r, sigma] by sorting two levels. Each row draws its own kind."""

    levels: Levels
    instant: float  # the share with r = sigma, which is flow matching
    to_data: float = 0.0  # the share with r = 0

    def __call__(self, rng: Rng) -> tuple[Tensor, Tensor]:
        a, b, kind = self.levels(rng), self.levels(rng), rng.uniform()
        sigma, r = torch.maximum(a, b), torch.minimum(a, b)
        return sigma, torch.where(kind < self.instant, sigma, r * (kind < 1 - self.to_data))


@dataclass
class MeanFlowSolver:
    student: Learner[Denoiser]
    teacher: Denoiser | None  # frozen; with none, the velocity comes from the data
    intervals: Intervals
    comparison: Comparison | Alone
    direction: Direction = "target"
    weighting: Literal["adaptive", "anyflow"] = "adaptive"
    power: float = 1.0  # p and c of the adaptive weight
    constant: float = 0.01
    warmup: int = 0  # updates over which the derivative comes in
    difference: float | None = None  # the step of a finite difference; None: forward mode
    guidance: float = 1.0
    negative: Negative = None  # what guidance steers away from
    # With no teacher:
    mix: float = 0.0  # the paper's kappa
    mean_negative: bool = False  # the negative's velocity is its mean over [r, sigma]
    cond_dropout: float = 0.0
    null: Negative = None  # gives what a dropped condition becomes

    def __post_init__(self) -> None:
        if self.weighting == "anyflow":
            self.student.extras["instant_error"] = torch.zeros((), device=self.student.world.device)

    @property
    def best_by(self) -> str | None:
        return self.comparison.best_by

    @property
    def learners(self) -> dict[str, Learner[Denoiser]]:
        return {"student": self.student}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        metrics = self.student.update(self.loss, next(data), rng).metrics
        if self.weighting == "anyflow":
            kept = self.student.extras["instant_error"]
            mean = kept.new_ones(()) * metrics.pop("instant_error") / metrics.pop("instants")
            kept.copy_(mean.where(mean.isfinite(), kept))
        return metrics

    def loss(self, batch: Batch, rng: Rng) -> Loss:
        (sigma, r), cond = self.intervals(rng), batch.cond
        p = Noised.between(batch.x, rng.normal(*batch.x.shape[1:]), sigma)
        kept = rng.uniform() >= self.cond_dropout
        if self.cond_dropout:
            cond = cond.where(kept, (self.null or self.student.module.unconditional)(cond))

        def u(x: Tensor, sigma: Tensor) -> Tensor:
            mean: Tensor = self.student.module(x, sigma, cond, sigma_end=r)
            return mean

        v, direction = self.velocities(p, r, cond, kept)
        du = time_derivative(u, p.x, sigma, direction, self.difference, floor=r)
        ramp = min(self.student.updates / self.warmup, 1) if self.warmup else 1
        target = v - ramp * per_sample(sigma - r, v) * du
        error = (u(p.x, sigma) - target).square().flatten(1).sum(dim=1)
        weight, terms = self.weights(error.detach(), sigma, r)
        return Loss.from_mean((weight * error).mean(), len(v), error=error.mean(), **terms)

    @torch.no_grad()
    def velocities(
        self, p: Noised, r: Tensor, cond: Condition, kept: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The guided velocity of the identity, and the direction of the derivative."""
        model, w, v = self.student.module, self.guidance, p.velocity
        mixes = self.teacher is None and w != 1 and self.mix
        own = model(p.x, p.sigma, cond) if mixes or self.direction == "model" else p.velocity
        if self.teacher is not None:
            v = guided(self.teacher, p.x, p.sigma, cond, w, self.negative)
        elif w != 1:
            negative: Callable[[Condition], Condition] = self.negative or model.unconditional
            end = r if self.mean_negative else None
            away, omega = model(p.x, p.sigma, negative(cond), sigma_end=end), w * (1 - self.mix)
            steered = omega * v + self.mix * own + (1 - omega - self.mix) * away
            v = torch.where(per_sample(kept, v), steered, v)
        return v, {"target": v, "model": own, "sample": p.velocity}[self.direction]

    def weights(self, error: Tensor, sigma: Tensor, r: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The weight of each row's squared error, and what the next update's weights need."""
        if self.weighting == "adaptive":
            return (error + self.constant) ** -self.power, {}
        # AnyFlow rescales each row with r < sigma to the mean loss of those with r = sigma. That
        # mean is the last update's, so that it spans all ranks and micro-batches.
        weight, instant = sigma * (1 - sigma).sqrt(), r == sigma
        level = self.student.extras["instant_error"]
        rescaled = torch.where(instant | (level == 0), weight, level / (error + 1e-12))
        instants = instant.float()
        return rescaled, {
            "instant_error": (weight * error * instants).mean(),
            "instants": instants.mean(),
        }

    def evaluate(self, stage: Stage) -> Scores:
        return self.comparison.scores(stage)

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.comparison.preview(stage, stem)
