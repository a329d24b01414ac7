"""The discriminator of DMD2's GAN term and of LADD: a head on the frozen teacher's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..engine.learner import Learner, Loss, Metrics
from ..losses import gan
from ..models.base import Denoiser
from ..models.feature_head import FeatureHead, tapped_features
from ..sampling.path import Noised, shifted
from ..sampling.rollout import Rolled

THIRDS = ("low", "mid", "high")  # of the noise levels that the head is given


@dataclass(frozen=True)
class Discriminator:
    head: Learner[FeatureHead]
    teacher: Denoiser  # frozen
    sigma_min: float
    sigma_max: float
    shift: float = 1.0
    r1_weight: float = 0.0
    r1_noise: float = 0.1

    def sigma(self, u: Tensor) -> Tensor:
        """Map uniform draws to the head's noise levels."""
        return self.sigma_min + (self.sigma_max - self.sigma_min) * shifted(u, self.shift)

    def logits(self, y: Tensor, sigma: Tensor, cond: Condition) -> Tensor:
        """The logits [B, taps] of noised samples `y`, high for real ones."""
        head = self.head.module
        logits: Tensor = head(tapped_features(self.teacher, head.taps, y, sigma, cond))
        return logits

    @torch.no_grad()
    def log_ratio(self, p: Noised, cond: Condition) -> Tensor:
        """Estimate log(p_real / p_fake) [B] at `p`. It is 0 at levels that the head never sees."""
        known = (p.sigma >= self.sigma_min) & (p.sigma <= self.sigma_max)
        return torch.where(known, self.logits(p.x, p.sigma, cond).mean(dim=1), 0.0)

    def generator_loss(self, x: Tensor, cond: Condition, rng: Rng) -> Tensor:
        """The student's loss on its samples `x`. The gradient passes through the teacher."""
        p = Noised.between(x, rng.normal(*x.shape[1:]), self.sigma(rng.uniform()))
        with self.head.frozen():
            return gan.generator_loss(self.logits(p.x, p.sigma, cond))

    def loss(self, batch: Rolled, rng: Rng) -> Loss:
        """Tell real samples from the student's. Each pair shares its noise and its level."""
        u, noise = rng.uniform(), rng.normal(*batch.x.shape[1:])
        sigma = self.sigma(u)
        ys = [Noised.between(x, noise, sigma).x for x in (batch.x, batch.fake)]
        if self.r1_weight:
            ys.append(ys[0] + self.r1_noise * rng.normal(*batch.x.shape[1:]))
        cond = Condition.cat([batch.cond] * len(ys))
        real, fake, *near = self.logits(torch.cat(ys), sigma.repeat(len(ys)), cond).chunk(len(ys))
        loss = gan.discriminator_loss(real=real, fake=fake)
        terms = _hits_by_level(real, fake, u)
        if self.r1_weight:
            terms["r1"] = gan.approximate_r1(real, *near)
            loss = loss + self.r1_weight * terms["r1"]
        return Loss.from_mean(loss, len(u), **terms)

    def update(self, rolled: Sequence[Rolled], rng: Rng) -> Metrics:
        """Update the head. An accuracy is NaN if no sample fell in its third of the levels."""
        metrics = self.head.update(self.loss, rolled, rng).named("head")
        for third in THIRDS:
            hits, share = (metrics.pop(f"head_{name}_{third}") for name in ("hits", "share"))
            metrics[f"head_accuracy_{third}_noise"] = hits / share
        return metrics


def _hits_by_level(real: Tensor, fake: Tensor, u: Tensor) -> dict[str, Tensor]:
    """Each third's share of the batch, and the share that is both in it and judged rightly."""
    right = ((real.mean(dim=1) > 0).float() + (fake.mean(dim=1) <= 0).float()) / 2
    terms: dict[str, Tensor] = {}
    for index, third in enumerate(THIRDS):
        inside = ((u * len(THIRDS)).floor() == index).float()
        terms |= {f"hits_{third}": (right * inside).mean(), f"share_{third}": inside.mean()}
    return terms


def watch_gradient(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return an alias of `x` [B, ...], and a scalar for `Loss.terms` that backward fills in.

    The scalar is the sum, over the samples, of the norm of the gradient that reaches the alias.
    """
    alias, norms = x.view_as(x), torch.zeros((), device=x.device)

    def record(gradient: Tensor) -> None:
        norms.copy_(gradient.flatten(1).norm(dim=1).sum())

    alias.register_hook(record)
    return alias, norms
