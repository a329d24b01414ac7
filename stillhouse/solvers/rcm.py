"""rCM, score-regularised continuous-time consistency (Zheng et al., 2025, arXiv:2510.08431).

The loss is sCM's, which keeps the teacher's variety, plus a little of DMD's, which repairs detail.
A step is one update of the student, and then several of the critic.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..losses.dmd import distribution_matching
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..sampling.guidance import Negative, guided
from ..sampling.levels import Levels
from ..sampling.path import FlowPath, Noised, per_sample
from .scm import ContinuousConsistency

_WANS_BALANCE = 14  # the paper's weight of 0.01, times the root of Wan's 2.1 million values


@dataclass
class RCMSolver:
    student: Learner[Denoiser]
    critic: Learner[Denoiser]  # tracks the student's distribution
    teacher: Denoiser  # frozen
    consistency: ContinuousConsistency
    levels: Levels  # of the consistency loss
    path: FlowPath  # the noise levels at which samples are scored
    start: float  # the level of a rollout's first step
    rollout_steps: int  # at most
    critic_updates: int  # in each step
    dmd_weight: float | None  # of a sum over one sample; None keeps Wan's balance at any size
    guidance: float
    comparison: Comparison
    negative: Negative = None  # what the teacher's guidance steers away from

    @property
    def best_by(self) -> str | None:
        return self.comparison.best_by

    @property
    def learners(self) -> dict[str, Learner[Denoiser]]:
        return {"student": self.student, "critic": self.critic}

    @property
    def warmup(self) -> int:
        """The number of steps before the DMD term and the critic begin."""
        return self.consistency.warmup

    def step(self, data: Stream, rng: Rng) -> Metrics:
        batches, warm = next(data), self.student.updates >= self.warmup
        metrics = self.student.update(self.student_loss, batches, rng.fork("student")).metrics
        for i in range(self.critic_updates if warm else 0):
            update = self.critic.update(self.critic_loss, batches, rng.fork("critic", i))
            metrics |= update.named("critic")
        return metrics

    def student_loss(self, batch: Batch, rng: Rng) -> Loss:
        student = self.student
        p = Noised.between(batch.x, rng.normal(*batch.x.shape[1:]), self.levels(rng))
        velocity = self.teach(p, batch)
        scm, tangent = self.consistency(student.module, p, batch.cond, velocity, student.updates)
        loss = scm.mean()
        if student.updates >= self.warmup:
            loss = loss + self.dmd_loss(batch, rng)
        return Loss.from_mean(loss, len(scm), tangent=tangent.mean())

    def dmd_loss(self, batch: Batch, rng: Rng) -> Tensor:
        """The weighted DMD term: a sum over each sample, as sCM's is, and a mean over the rows."""
        x = self.rollout(batch, rng)
        p, size = self.path.sample(x.detach(), rng), x[0].numel()
        with torch.no_grad():
            real, fake = self.teach(p, batch), self.critic.module(p.x, p.sigma, batch.cond)
        weight: float = self.dmd_weight or _WANS_BALANCE / size**0.5
        return weight * 2 * size * distribution_matching(x, p.denoise(real), p.denoise(fake))

    def critic_loss(self, batch: Batch, rng: Rng) -> Loss:
        """Flow matching on the student's samples."""
        with torch.no_grad():
            p = self.path.sample(self.rollout(batch, rng), rng)
        velocity = self.critic.module(p.x, p.sigma, batch.cond)
        return Loss.from_mean(F.mse_loss(velocity, p.velocity), len(velocity))

    def rollout(self, batch: Batch, rng: Rng) -> Tensor:
        """Sample in a drawn number of steps, at drawn levels. Only the last step has gradients."""
        student, shape = self.student.module, batch.x.shape[1:]

        def clean(x: Tensor, sigma: Tensor) -> Tensor:
            velocity: Tensor = student(x, sigma, batch.cond)
            return x - per_sample(sigma, x) * velocity

        x = student.start(rng.normal(*shape), self.start)
        sigma = x.new_full((len(x),), self.start)
        with torch.no_grad():
            for _ in range(rng.shared_index(self.rollout_steps)):
                lower = torch.minimum(sigma, self.path.sigma(rng))
                x, sigma = Noised.between(clean(x, sigma), rng.normal(*shape), lower).x, lower
        return clean(x, sigma)

    @torch.no_grad()
    def teach(self, p: Noised, batch: Batch) -> Tensor:
        """The teacher's guided velocity."""
        return guided(self.teacher, p.x, p.sigma, batch.cond, self.guidance, self.negative)

    def evaluate(self, stage: Stage) -> Scores:
        return self.comparison.scores(stage)

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.comparison.preview(stage, stem)
