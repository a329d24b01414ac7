"""sCM, continuous-time consistency distillation (Lu and Song, 2025, arXiv:2410.11081).

The student's clean estimate should not change along the teacher's trajectory. There is no target
network, and the paper's learned weight of each time is left out.

The paper's path is x_t = cos t data + sin t noise. It is the flow's, scaled by k = cos t + sin t,
at sigma = sin t / k. Its network is then F = (cos t - sin t) x + v / k, for a velocity v at the
flow's x, so a flow model needs no retraining. The data's deviation is taken to be 1.
"""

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
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..sampling.guidance import Negative, guided
from ..sampling.levels import Levels
from ..sampling.path import Noised, per_sample
from ..sampling.tangents import time_derivative


@dataclass(frozen=True)
class ContinuousConsistency:
    """The loss of sCM, which rCM shares."""

    warmup: int = 0  # updates over which the derivative comes in,
    warmup_of: Literal["scm", "rcm"] = "scm"  # as in that paper
    norm_constant: float = 0.1
    difference: float | None = None  # the step of a finite difference; None: forward mode

    def __call__(
        self, student: Denoiser, p: Noised, cond: Condition, teacher: Tensor, updates: int
    ) -> tuple[Tensor, Tensor]:
        """The loss and the tangent's length, each [B], for the `teacher`'s velocity at `p`."""
        dv = time_derivative(
            lambda x, sigma: student(x, sigma, cond), p.x, p.sigma, teacher, self.difference
        )
        v = student(p.x, p.sigma, cond)
        g = self.tangent(p, v.detach(), dv, teacher, updates)
        length = g.flatten(1).norm(dim=1)
        g = g / per_sample(length + self.norm_constant, g)  # tangent normalisation
        change = (v - v.detach()) * per_sample(torch.hypot(p.sigma, 1 - p.sigma), v)  # F - sg(F)
        return (change - g).square().flatten(1).sum(dim=1), length

    def tangent(self, p: Noised, v: Tensor, dv: Tensor, teacher: Tensor, updates: int) -> Tensor:
        """The paper's g: cos t times the derivative in t of the student's clean estimate."""
        sigma = per_sample(p.sigma, p.x)
        k = 1 / torch.hypot(sigma, 1 - sigma)
        cos, sin = (1 - sigma) * k, sigma * k
        g = (1 - sigma) / k * (teacher - v - sigma * dv)
        if updates >= self.warmup:
            return g
        r, gap = updates / self.warmup, (teacher - v) / k  # F_teacher - F
        if self.warmup_of == "scm":
            return torch.lerp(cos**2 * gap, g, r)
        return g + cos * ((1 - (r * sin) ** 2).sqrt() - cos) * gap + (1 - r) * cos * sin * k * p.x


@dataclass
class SCMSolver:
    student: Learner[Denoiser]
    teacher: Denoiser  # frozen
    consistency: ContinuousConsistency
    levels: Levels
    guidance: float
    comparison: Comparison
    negative: Negative = None  # what the teacher's guidance steers away from

    @property
    def best_by(self) -> str | None:
        return self.comparison.best_by

    @property
    def learners(self) -> dict[str, Learner[Denoiser]]:
        return {"student": self.student}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        return self.student.update(self.loss, next(data), rng).metrics

    def loss(self, batch: Batch, rng: Rng) -> Loss:
        student, cond = self.student, batch.cond
        p = Noised.between(batch.x, rng.normal(*batch.x.shape[1:]), self.levels(rng))
        with torch.no_grad():
            velocity = guided(self.teacher, p.x, p.sigma, cond, self.guidance, self.negative)
        loss, tangent = self.consistency(student.module, p, cond, velocity, student.updates)
        return Loss.from_mean(loss.mean(), len(loss), tangent=tangent.mean())

    def evaluate(self, stage: Stage) -> Scores:
        return self.comparison.scores(stage)

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.comparison.preview(stage, stem)
