"""`solver=reflow`: rectified flow's reflow (Liu et al., 2023, arXiv:2209.03003, algorithm 1).

The teacher pairs each noise with the sample that its flow leads to. Straight paths between such
pairs seldom cross, so a flow that is trained on them is nearly straight, and one step follows it.
The paper draws its pairs beforehand. Here each update draws its own, so there is nothing to store.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from stillhouse import api


@dataclass(frozen=True)
class ReflowConfig:
    teacher_steps: api.Count
    steps: api.Count


@dataclass(frozen=True)
class ReflowRun(api.DistillationRun):  # which brings teacher=auto, student and compare.*
    reflow: ReflowConfig


@dataclass
class ReflowSolver:
    student: Any
    teacher: Any
    teacher_steps: int
    comparison: Any

    @property
    def learners(self):
        return {"student": self.student}

    @property
    def best_by(self):
        return self.comparison.best_by

    def step(self, data, rng: api.Rng):
        return self.student.update(self.loss, next(data), rng).metrics

    def loss(self, batch, rng: api.Rng) -> api.Loss:
        """Flow matching on the teacher's pairs. The data gives only their shape and conditions."""
        noise, sigma = rng.normal(*batch.x.shape[1:]), rng.uniform()
        with torch.no_grad():
            sample = self.teacher.solve(noise, batch.cond, self.teacher_steps)
        x = torch.lerp(sample, noise, sigma.view(-1, *[1] * (noise.ndim - 1)))
        velocity = self.student.module(x, sigma, batch.cond)
        return api.Loss.from_mean(F.mse_loss(velocity, noise - sample), len(x))

    def evaluate(self, stage):
        return self.comparison.scores(stage)

    def generate(self, stage, stem):
        return self.comparison.preview(stage, stem)


@api.register_solver("reflow", ReflowRun)
def build(cfg: ReflowRun, ctx: api.BuildContext):
    student, teacher = ctx.student(), ctx.teacher()
    sampler = api.FlowSampler("euler", cfg.reflow.steps, shift=1.0, guidance=1.0)
    comparison = ctx.comparison(teacher, ctx.generator(student.module, sampler))
    solver = ReflowSolver(student, teacher, cfg.reflow.teacher_steps, comparison)
    return ctx.assemble(solver, sampler)
