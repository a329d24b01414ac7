"""sCM, continuous-time consistency distillation (Lu and Song, 2025, arXiv:2410.11081).

The student's clean estimate should not change along the teacher's trajectory. `losses/scm.py` has
the loss. There is no target network, and the paper's learned weight of each time is left out.
"""

from dataclasses import dataclass
from pathlib import Path

import torch

from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..losses.scm import ContinuousConsistency
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..sampling.guidance import Negative, guided
from ..sampling.levels import Levels
from ..sampling.path import Noised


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
