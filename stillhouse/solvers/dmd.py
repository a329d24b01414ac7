"""DMD2 (Yin et al., 2024, arXiv:2405.14867), on the flow's path.

The paper's GAN head reads the bottleneck of the critic's UNet. Ours reads several blocks: the
critic's, or with a `discriminator` the frozen teacher's. Two later methods are settings of it:
f-distill (Xu et al., 2025, arXiv:2502.15681) and Decoupled DMD (arXiv:2511.22677).
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..base.schema import Guidance
from ..data.batch import FILLER, Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..losses import gan
from ..losses.dmd import distribution_matching
from ..losses.f_distill import DivergenceWeights
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..models.critic import Critic
from ..sampling.guidance import Negative, guided
from ..sampling.path import FlowPath, Noised
from ..sampling.rollout import CausalRollout, Rolled, Rollout
from .discriminator import Discriminator, watch_gradient


@dataclass
class DMDSolver:
    student: Learner[Denoiser]
    critic: Learner[Critic]  # tracks the student's distribution
    teacher: Denoiser  # frozen
    rollout: Rollout | CausalRollout  # a causal one makes it Self-Forcing
    path: FlowPath  # the noise levels at which samples are scored
    interval: int
    guidance: Guidance
    gan_weight: float  # in the student's loss
    gan_critic_weight: float  # in the critic's loss; above 0, the critic has the GAN head
    comparison: Comparison
    negative: Negative = None  # what the teacher's guidance steers away from
    discriminator: Discriminator | None = None  # a GAN head on the teacher, with its own optimizer
    divergence: DivergenceWeights | None = None  # f-distill, which needs the discriminator
    decoupled: bool = False

    @property
    def best_by(self) -> str | None:
        return self.comparison.best_by

    @property
    def learners(self) -> dict[str, Learner[Any]]:
        head = {"head": self.discriminator.head} if self.discriminator else {}
        return {"student": self.student, "critic": self.critic, **head}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        batches, metrics = next(data), {}
        if self.critic.updates % self.interval == 0:
            with self.critic.frozen():
                update = self.student.update(self.student_loss, batches, rng.fork("student"))
            rolled, metrics = update.outputs, update.named("student")
            if self.divergence:
                self.divergence.end_update()
        else:
            rolled = [self.roll(batch, rng.fork("student").at(batch.rows)) for batch in batches]
        if self.discriminator:
            metrics |= self.discriminator.update(rolled, rng.fork("head"))
        return self.critic.update(self.critic_loss, rolled, rng.fork("critic")).metrics | metrics

    def roll(self, batch: Batch, rng: Rng) -> Rolled:
        with torch.no_grad(), self.student.precision():
            return Rolled.of(batch, self.rollout(self.student.module, batch, rng))

    def student_loss(self, batch: Batch, rng: Rng) -> Loss:
        """Distribution matching, plus the GAN term."""
        x = self.rollout(self.student.module, batch, rng)
        rolled, terms, norms = Rolled.of(batch, x), dict[str, Tensor](), dict[str, Tensor]()
        for_dmd = for_gan = x
        if self.discriminator and self.gan_weight:  # log how hard each term pulls on the samples
            for_dmd, norms["dmd_gradient"] = watch_gradient(x)
            for_gan, norms["gan_gradient"] = watch_gradient(x)
        loss, logits = self.matching_loss(for_dmd, batch.cond, rng)
        if self.gan_weight:
            terms["gan"] = (
                self.discriminator.generator_loss(for_gan, batch.cond, rng)
                if self.discriminator
                else gan.generator_loss(logits)
            )
            loss = loss + self.gan_weight * terms["gan"]
        result = Loss.from_mean(loss, len(x), rolled, **terms)
        return replace(result, terms=result.terms | norms)

    def matching_loss(self, x: Tensor, cond: Condition, rng: Rng) -> tuple[Tensor, Tensor]:
        """Descend KL(fake || real), whose gradient is the difference of two scores.

        The critic's pass also gives its GAN head's logits, if it has that head.
        """
        p, weight = self.path.sample(x, rng), None
        q = self.below_exit(x, rng) if self.decoupled else p
        real = self.teacher_estimate(q, cond, guide=True)
        with torch.set_grad_enabled(self.gan_critic_weight > 0):
            velocity, logits = self.critic.module(p.x, p.sigma, cond)
        fake = p.denoise(velocity)
        if self.decoupled:  # fake - real becomes (critic - cond)(p) + (cond - guided)(q)
            fake = fake + self.teacher_estimate(q, cond) - self.teacher_estimate(p, cond)
        if self.divergence and self.discriminator:
            log_ratio = self.discriminator.log_ratio(p, cond)
            weight = self.divergence(log_ratio, p.sigma, counted=rng.rows is not FILLER)
        trained = partial(self.rollout.trained_part, self.student.module, rng)
        return distribution_matching(x, real, fake, trained, weight), logits

    @torch.no_grad()
    def teacher_estimate(self, p: Noised, cond: Condition, guide: bool = False) -> Tensor:
        w = self.guidance if guide else 1.0
        return p.denoise(guided(self.teacher, p.x, p.sigma, cond, w, self.negative))

    def below_exit(self, x: Tensor, rng: Rng) -> Noised:
        """Noise the samples again, to a level below that of the student's step that made them."""
        sigma_k = self.rollout.sampler.sigmas[self.rollout.exit_step(rng.at(rng.rows))]
        sigma = (sigma_k * self.path.sigma(rng)).clamp_min(self.path.sigma_min)
        return Noised.between(x, rng.normal(*x.shape[1:]), sigma)

    def critic_loss(self, batch: Rolled, rng: Rng) -> Loss:
        """Flow matching on the student's samples, and telling them from real ones."""
        p, count = self.path.sample(batch.fake, rng), len(batch.fake)
        if not self.gan_critic_weight:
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
