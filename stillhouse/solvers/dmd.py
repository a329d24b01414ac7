"""DMD2 (Yin et al., 2024, arXiv:2405.14867).

One departure: the GAN head reads the frozen teacher's features, as in LADD (arXiv:2403.12015),
and not the critic's. The student's GAN term then shares the pass that gives the real score, and
the head is a learner of its own.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..losses import gan
from ..losses.dmd import distribution_matching
from ..models.base import Denoiser
from ..models.discriminator import Discriminator
from ..sampling.guidance import guided
from ..sampling.path import FlowPath, Noised
from ..sampling.rollout import Rollout
from ..sampling.samplers import FlowSampler
from .judge import Generator, ImageJudge, titled


@dataclass(frozen=True)
class Rolled(Batch):
    fake: Tensor  # the student's samples, detached

    @classmethod
    def of(cls, batch: Batch, fake: Tensor) -> "Rolled":
        return cls(batch.x, batch.cond, batch.rows, fake.detach())


@dataclass
class DMDSolver:
    student: Learner[Denoiser]
    critic: Learner[Denoiser]  # tracks the student's distribution
    teacher: Denoiser  # frozen
    discriminator: Learner[Discriminator] | None
    rollout: Rollout
    path: FlowPath  # the noise levels at which samples are scored
    interval: int
    guidance: float
    gan_weight: float
    teacher_sampler: FlowSampler
    judge: ImageJudge

    best_by: ClassVar[str] = "fd"

    @property
    def learners(self) -> dict[str, Learner[Any]]:
        head = {"discriminator": self.discriminator} if self.discriminator else {}
        return {"student": self.student, "critic": self.critic, **head}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        batches, metrics = next(data), {}
        if self.critic.updates % self.interval == 0:
            update = self.student.update(self.student_loss, batches, rng.fork("student"))
            rolled, metrics = update.outputs, update.named("student")
        else:
            rolled = [self.roll(batch, rng.fork("student").at(batch.rows)) for batch in batches]
        if self.discriminator:
            update = self.discriminator.update(self.discriminator_loss, rolled, rng.fork("gan"))
            metrics |= update.named("discriminator")
        return self.critic.update(self.critic_loss, rolled, rng.fork("critic")).metrics | metrics

    def roll(self, batch: Batch, rng: Rng) -> Rolled:
        with torch.no_grad(), self.student.precision():
            return Rolled.of(batch, self.rollout(self.student.module, batch, rng))

    def student_loss(self, batch: Batch, rng: Rng) -> Loss:
        """Descend KL(fake || real), whose gradient is the difference of two scores."""
        x = self.rollout(self.student.module, batch, rng)
        p = self.path.sample(x, rng)
        features: list[Tensor] | None = [] if self.discriminator else None
        with torch.set_grad_enabled(self.discriminator is not None):
            real = p.denoise(guided(self.teacher, p.x, p.sigma, batch.cond, self.guidance, features))
        with torch.no_grad():
            fake = p.denoise(self.critic.module(p.x, p.sigma, batch.cond))
        loss, terms = distribution_matching(x, real, fake), {}
        if self.discriminator:
            terms["gan"] = gan.generator_loss(self.discriminator.module(features))
            loss = loss + self.gan_weight * terms["gan"]
        return Loss.from_mean(loss, len(x), Rolled.of(batch, x), **terms)

    def critic_loss(self, batch: Rolled, rng: Rng) -> Loss:
        """Flow matching on the student's samples."""
        p = self.path.sample(batch.fake, rng)
        velocity = self.critic.module(p.x, p.sigma, batch.cond)
        return Loss.from_mean(F.mse_loss(velocity, p.velocity), len(p.x))

    def discriminator_loss(self, batch: Rolled, rng: Rng) -> Loss:
        """Tell real samples from the student's, under the same noise."""
        assert self.discriminator
        fake = self.path.sample(batch.fake, rng)
        real = Noised.between(batch.x, fake.noise, fake.sigma)
        features: list[Tensor] = []
        with torch.no_grad():
            cond = torch.cat([batch.cond, batch.cond])
            self.teacher(torch.cat([real.x, fake.x]), fake.sigma.repeat(2), cond, features)
        logits = self.discriminator.module(features)
        return Loss.from_mean(gan.discriminator_loss(*logits.chunk(2)), len(batch.x))

    def evaluate(self, stage: Stage) -> Scores:
        generators = self.generators()
        scores = self.judge.scores(stage, generators.pop("student"))
        if stage.name == "evaluate":
            for baseline, generator in generators.items():
                scores |= self.judge.scores(stage, generator, baseline)
        return scores

    def generate(self, stage: Stage, stem: Path) -> Path:
        steps = {"teacher": self.teacher_sampler.steps}
        panels = {
            titled(name, steps.get(name, self.rollout.sampler.steps)): generator
            for name, generator in self.generators().items()
        }
        return self.judge.picture(stage, panels, stem)

    def generators(self) -> dict[str, Generator]:
        """The control, `undistilled`, is the teacher on the student's budget of passes."""
        few = self.rollout.sampler
        hurried = replace(self.teacher_sampler, method="euler", steps=few.steps, guidance=1.0)
        return {
            "teacher": partial(self.teacher_sampler, self.teacher),
            "undistilled": partial(hurried, self.teacher),
            "student": partial(few, self.student.module),
        }
