"""`solver=scm`. `config/solver/scm.yaml` explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ..base.schema import Positive
from ..config.denoiser_schema import DistillationRun
from ..config.schema import Rule
from ..config.solvers import register_solver
from ..solvers.scm import ContinuousConsistency, SCMSolver
from .context import TrainingSetup
from .continuous import ContinuousConfig
from .denoiser_context import DenoiserContext
from .distillation import few_step_sampler


@dataclass(frozen=True)
class SCMConfig(ContinuousConfig):
    SECTION: ClassVar[str] = "scm"

    norm_constant: Positive


@dataclass(frozen=True)
class SCMRun(DistillationRun):
    scm: SCMConfig

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield from self.scm.rules()

    def scoring_keys(self) -> Iterator[str]:
        yield "scm.steps"
        yield from super().scoring_keys()


@register_solver("scm", SCMRun)
def build(cfg: SCMRun, ctx: DenoiserContext) -> TrainingSetup:
    own = cfg.scm
    own.check(ctx)
    guidance = own.guidance_in(ctx)
    student, teacher = ctx.student(), ctx.teacher()
    sampler = few_step_sampler("stochastic", own.sigmas, student.module)
    difference = own.difference(student.module)
    solver = SCMSolver(
        student=student,
        teacher=teacher.model,
        consistency=ContinuousConsistency(own.warmup, "scm", own.norm_constant, difference),
        levels=own.levels(student.module),
        guidance=guidance,
        comparison=ctx.comparison(teacher, ctx.generator(student.module, sampler)),
        negative=teacher.negative,
    )
    return ctx.assemble(solver, sampler)
