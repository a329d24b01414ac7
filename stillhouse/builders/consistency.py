"""`solver=consistency`. `config/solver/consistency.yaml` explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..base.schema import Count, NonNegative, Positive
from ..config.denoiser_schema import DistillationRun
from ..config.solvers import register_solver
from ..sampling.path import shifted
from ..sampling.samplers import check_descending
from ..solvers.consistency import ConsistencySolver
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .distillation import few_step_sampler


@dataclass(frozen=True)
class ConsistencyConfig:
    steps: tuple[float, ...]
    levels: Count
    shift: Positive
    guidance: NonNegative | None

    def __post_init__(self) -> None:
        check_descending("consistency.steps", self.steps, top=1000)


@dataclass(frozen=True)
class ConsistencyRun(DistillationRun):
    consistency: ConsistencyConfig

    def scoring_keys(self) -> Iterator[str]:
        yield "consistency.steps"
        yield from super().scoring_keys()


@register_solver("consistency", ConsistencyRun)
def build(cfg: ConsistencyRun, ctx: DenoiserContext) -> TrainingSetup:
    own = cfg.consistency
    guidance = ctx.guidance("consistency.guidance", own.guidance, "teacher")
    ctx.require_samples("solver=consistency")
    student, teacher = ctx.student(), ctx.teacher()
    sampler = few_step_sampler("stochastic", (step / 1000 for step in own.steps), student.module)
    grid = shifted(torch.linspace(1, 0, own.levels + 1, device=ctx.device), own.shift)
    solver = ConsistencySolver(
        student=student,
        teacher=teacher.model,
        levels=sampler.sigmas[0] * grid,
        guidance=guidance,
        comparison=ctx.comparison(teacher, ctx.generator(student.module, sampler)),
        negative=teacher.negative,
    )
    return ctx.assemble(solver, sampler)
