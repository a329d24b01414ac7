"""DMD2 (Yin et al., 2024, arXiv:2405.14867), on the flow's path.

The paper's GAN head reads a UNet's bottleneck. A transformer has none, so it reads several blocks.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..base.schema import Guidance
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..losses import gan
from ..losses.dmd import distribution_matching
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..models.critic import Critic
from ..sampling.guidance import Negative, guided
from ..sampling.path import FlowPath, Noised
from ..sampling.rollout import CausalRollout, Rollout


@dataclass(frozen=True)
class Rolled(Batch):
    fake: Tensor  # the student's samples, detached

    @classmethod
    def of(cls, batch: Batch, fake: Tensor) -> "Rolled":
        return cls(batch.x, batch.cond, batch.rows, fake.detach())


@dataclass
class DMDSolver:
    student: Learner[Denoiser]
    critic: Learner[Critic]  # tracks the student's distribution
    teacher: Denoiser  # frozen
    rollout: Rollout | CausalRollout  # a causal one makes it Self-Forcing
    path: FlowPath  # the noise levels at which samples are scored
    interval: int
    guidance: Guidance
    gan_weight: float  # in the student's loss; above 0, the critic has a GAN head
    gan_critic_weight: float
    comparison: Comparison
    negative: Negative = None  # what the teacher's guidance steers away from

    @property
    def best_by(self) -> str | None:
        return self.comparison.best_by

    @property
    def learners(self) -> dict[str, Learner[Any]]:
        return {"student": self.student, "critic": self.critic}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        batches, metrics = next(data), {}
        if self.critic.updates % self.interval == 0:
            with self.critic.frozen():
                update = self.student.update(self.student_loss, batches, rng.fork("student"))
            rolled, metrics = update.outputs, update.named("student")
        else:
            rolled = [self.roll(batch, rng.fork("student").at(batch.rows)) for batch in batches]
        return self.critic.update(self.critic_loss, rolled, rng.fork("critic")).metrics | metrics

    def roll(self, batch: Batch, rng: Rng) -> Rolled:
        with torch.no_grad(), self.student.precision():
            return Rolled.of(batch, self.rollout(self.student.module, batch, rng))

    def student_loss(self, batch: Batch, rng: Rng) -> Loss:
        """Descend KL(fake || real), whose gradient is the difference of two scores."""
        x = self.rollout(self.student.module, batch, rng)
        p = self.path.sample(x, rng)
        with torch.no_grad():
            real = guided(self.teacher, p.x, p.sigma, batch.cond, self.guidance, self.negative)
        with torch.set_grad_enabled(self.gan_weight > 0):
            fake, logits = self.critic.module(p.x, p.sigma, batch.cond)
        trained = partial(self.rollout.trained_part, self.student.module)
        loss, terms = distribution_matching(x, p.denoise(real), p.denoise(fake), trained), {}
        if self.gan_weight:
            terms["gan"] = gan.generator_loss(logits)
            loss = loss + self.gan_weight * terms["gan"]
        return Loss.from_mean(loss, len(x), Rolled.of(batch, x), **terms)

    def critic_loss(self, batch: Rolled, rng: Rng) -> Loss:
        """Flow matching on the student's samples, and telling them from real ones."""
        p, count = self.path.sample(batch.fake, rng), len(batch.fake)
        if not self.gan_weight:
            velocity, _ = self.critic.module(p.x, p.sigma, batch.cond)
            return Loss.from_mean(F.mse_loss(velocity, p.velocity), count)
        real = Noised.between(batch.x, rng.normal(*batch.x.shape[1:]), p.sigma)
        x, cond = torch.cat([p.x, real.x]), Condition.cat([batch.cond, batch.cond])
        velocity, logits = self.critic.module(x, p.sigma.repeat(2), cond)
        telling = gan.discriminator_loss(fake=logits[:count], real=logits[count:])
        loss = F.mse_loss(velocity[:count], p.velocity) + self.gan_critic_weight * telling
        return Loss.from_mean(loss, count, gan=telling)

    def evaluate(self, stage: Stage) -> Scores:
        return self.comparison.scores(stage)

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.comparison.preview(stage, stem)
