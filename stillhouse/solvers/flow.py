"""Flow matching on the straight path (Lipman et al., 2023, arXiv:2210.02747).

A causal video model learns each chunk from its clean past (teacher forcing), or from a past at
noise levels of its own (diffusion forcing; Chen et al., 2024, arXiv:2407.01392).
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..modalities.evaluator import Evaluator
from ..models.base import Denoiser
from ..sampling.generator import Generator
from ..sampling.path import FlowPath, Noised


@dataclass
class FlowSolver:
    model: Learner[Denoiser]
    path: FlowPath
    cond_dropout: float  # teaches the unconditional velocity that guidance needs
    criterion: Callable[[Tensor, Tensor], Tensor]
    null: Callable[[Condition], Condition]  # gives what a dropped condition becomes
    generator: Generator  # of the model
    evaluator: Evaluator
    forcing: Literal["teacher", "diffusion"] | None = None  # for a causal model

    @property
    def best_by(self) -> str | None:
        return self.evaluator.best_by

    @property
    def learners(self) -> dict[str, Learner[Denoiser]]:
        return {"model": self.model}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        return self.model.update(self.loss, next(data), rng).metrics

    def loss(self, batch: Batch, rng: Rng) -> Loss:
        model, cond = self.model.module, batch.cond
        kept = rng.uniform() >= self.cond_dropout
        if self.cond_dropout:
            cond = cond.where(kept, self.null(cond))
        if model.causal:
            p = self.path.sample_by_chunk(batch.x, model.causal.chunks(batch.x.shape[2]), rng)
        elif batch.noise is None or batch.sigma is None:
            p = self.path.sample(batch.x, rng)
        else:
            p = Noised.between(batch.x, batch.noise, batch.sigma)
        past = {"clean": batch.x} if self.forcing == "teacher" else {}
        velocity = model(p.x, p.sigma, cond, **past)
        return Loss.from_mean(self.criterion(velocity, p.velocity), len(batch.x))

    def evaluate(self, stage: Stage) -> Scores:
        return self.evaluator.scores(stage, self.generator)

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.evaluator.preview(stage, {"model": self.generator}, stem)
