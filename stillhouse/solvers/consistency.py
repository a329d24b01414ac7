"""Consistency distillation (Song et al., 2023, arXiv:2303.01469), on the flow's path.

The clean estimate x - sigma v is x itself at sigma = 0, which is the paper's boundary condition.
The teacher's step is Euler's, and the distance is the squared one.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.rng import Rng
from ..base.schema import Guidance
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..sampling.guidance import Negative, guided
from ..sampling.path import Noised, per_sample


@dataclass
class ConsistencySolver:
    student: Learner[Denoiser]
    teacher: Denoiser  # frozen
    levels: Tensor  # sigmas, descending to 0
    guidance: Guidance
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
        """The consistency loss: neighbours on a teacher's trajectory should give one estimate."""
        n = (rng.uniform() * (len(self.levels) - 1)).long()
        p = Noised.between(batch.x, rng.normal(*batch.x.shape[1:]), self.levels[n])
        lower = self.levels[n + 1]
        with torch.no_grad(), self.student.for_inference():  # the target network is the EMA
            velocity = guided(self.teacher, p.x, p.sigma, batch.cond, self.guidance, self.negative)
            x = p.x + per_sample(lower - p.sigma, p.x) * velocity
            target = x - per_sample(lower, x) * self.student.module(x, lower, batch.cond)
        estimate = p.denoise(self.student.module(p.x, p.sigma, batch.cond))
        return Loss.from_mean(F.mse_loss(estimate, target), len(x))

    def evaluate(self, stage: Stage) -> Scores:
        return self.comparison.scores(stage)

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.comparison.preview(stage, stem)
