"""`solver=consistency`. `config/solver/consistency.yaml` explains the keys."""

from dataclasses import dataclass

import torch

from ..base.schema import Count, NonNegative, Positive
from ..config.solvers import register_solver
from ..sampling.path import shifted
from ..sampling.samplers import check_descending
from ..solvers.consistency import ConsistencySolver
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .distillation import DistillationRun, few_step_sampler, get_comparison, student_source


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


@register_solver("consistency", ConsistencyRun)
def build(cfg: ConsistencyRun, ctx: DenoiserContext) -> TrainingSetup:
    own, teacher = cfg.consistency, ctx.source("teacher")
    guidance = ctx.guidance("consistency.guidance", own.guidance, "teacher")
    ctx.require_samples("solver=consistency")
    source = student_source(ctx, teacher)
    student = ctx.trained_model("student", source, cfg.optim.total_updates)
    sampler = few_step_sampler("stochastic", (step / 1000 for step in own.steps), student.module)
    comparison = get_comparison(cfg, ctx, teacher, sampler)
    grid = shifted(torch.linspace(1, 0, own.levels + 1, device=ctx.world.device), own.shift)
    solver = ConsistencySolver(
        student, comparison.teacher, sampler.sigmas[0] * grid, guidance, comparison
    )
    return ctx.assemble(solver, source, sampler)
