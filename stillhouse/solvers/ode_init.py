"""ODE initialisation (Yin et al., 2025, arXiv:2412.07772): the start of a causal student.

From states along the teacher's trajectories, the student learns to jump to where they end.
In Causal Forcing (arXiv:2602.02214), the teacher is causal too, and both see a real clip's past.
"""

from collections.abc import Callable, Mapping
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
from ..modalities.evaluator import Deferred, Evaluator
from ..models.base import Denoiser
from ..sampling.generator import Generator
from ..sampling.path import per_sample


@dataclass
class ODEInitSolver:
    student: Learner[Denoiser]
    generator: Generator  # of the student
    sigmas: Tensor  # of the cached states, and of the student's steps
    chunk_of: Mapping[int, Tensor]  # for clips of F frames, the number of each one's chunk, [F]
    prepare: Callable[[Stage], None]  # fills the cache
    teacher: Callable[[], Generator]  # built only to be shown
    evaluator: Evaluator
    teacher_forced: bool = False  # each trajectory comes with the real clip that it followed

    @property
    def best_by(self) -> str | None:
        return self.evaluator.best_by

    @property
    def learners(self) -> dict[str, Learner[Denoiser]]:
        return {"student": self.student}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        return self.student.update(self.loss, next(data), rng).metrics

    def loss(self, batch: Batch, rng: Rng) -> Loss:
        """Regress on the ends of trajectories. Each chunk draws one of the K states.

        `batch.x` [B, K + 1 or K + 2, C, F, H, W] holds those states, the end, and any real clip.
        """
        states, end = batch.x[:, : len(self.sigmas)], batch.x[:, len(self.sigmas)]
        past = {"clean": batch.x[:, -1]} if self.teacher_forced else {}
        chunk_of = self.chunk_of[end.shape[2]]
        k = (rng.uniform(len(chunk_of))[:, chunk_of] * len(self.sigmas)).long()  # [B, F]
        x = torch.take_along_dim(states, k[:, None, None, :, None, None], dim=1)[:, 0]
        sigma = self.sigmas[k]
        estimate = x - per_sample(sigma, x) * self.student.module(x, sigma, batch.cond, **past)
        return Loss.from_mean(0.5 * F.mse_loss(estimate, end), len(x))

    def evaluate(self, stage: Stage) -> Scores:
        return self.evaluator.scores(stage, self.generator)

    def generate(self, stage: Stage, stem: Path) -> Path:
        generators: dict[str, Deferred] = {"teacher": self.teacher, "student": self.generator}
        return self.evaluator.preview(stage, generators, stem)
