"""Latent adversarial diffusion distillation (Sauer et al., 2024, arXiv:2403.12015).

Departures from the paper: its heads are convolutional and follow every block, and its real samples
are the guided teacher's. Ours read up to three blocks, and the real samples are the data.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..sampling.rollout import Rolled, Rollout
from .discriminator import Discriminator


@dataclass
class LADDSolver:
    student: Learner[Denoiser]
    discriminator: Discriminator  # a head on the frozen teacher's features
    rollout: Rollout
    comparison: Comparison

    @property
    def best_by(self) -> str | None:
        return self.comparison.best_by

    @property
    def learners(self) -> dict[str, Learner[Any]]:
        return {"student": self.student, "head": self.discriminator.head}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        update = self.student.update(self.student_loss, next(data), rng.fork("student"))
        return update.metrics | self.discriminator.update(update.outputs, rng.fork("head"))

    def student_loss(self, batch: Batch, rng: Rng) -> Loss:
        """Have the student's samples, noised again, pass for real."""
        x = self.rollout(self.student.module, batch, rng)
        loss = self.discriminator.generator_loss(x, batch.cond, rng)
        return Loss.from_mean(loss, len(x), Rolled.of(batch, x))

    def evaluate(self, stage: Stage) -> Scores:
        return self.comparison.scores(stage)

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.comparison.preview(stage, stem)
