"""`solver=rcm`. `config/solver/rcm.yaml` explains the keys."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ..base.schema import Count, Positive
from ..config.denoiser_schema import DistillationRun
from ..config.schema import OptimizerConfig, Rule
from ..config.solvers import register_solver
from ..sampling.path import FlowPath
from ..solvers.rcm import RCMSolver
from ..solvers.scm import ContinuousConsistency
from .context import TrainingSetup
from .continuous import ContinuousConfig
from .denoiser_context import DenoiserContext
from .distillation import few_step_sampler

logger = logging.getLogger(__name__)

_SCORED = (0.02, 0.98)  # the range of the DMD term's noise levels, as in solver=dmd


@dataclass(frozen=True)
class RCMConfig(ContinuousConfig):
    SECTION: ClassVar[str] = "rcm"

    norm_constant: Positive
    dmd_weight: Positive | None
    dmd_shift: Positive
    rollout_steps: Count
    critic_updates: Count
    critic_optim: OptimizerConfig


@dataclass(frozen=True)
class RCMRun(DistillationRun):
    ROLES: ClassVar[tuple[str, ...]] = ("student", "critic")

    rcm: RCMConfig

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield from self.rcm.rules()

    def scoring_keys(self) -> Iterator[str]:
        yield "rcm.steps"
        yield from super().scoring_keys()


@register_solver("rcm", RCMRun)
def build(cfg: RCMRun, ctx: DenoiserContext) -> TrainingSetup:
    own, joint = cfg.rcm, cfg.optim.total_updates - cfg.rcm.warmup
    own.check(ctx)
    guidance = own.guidance_in(ctx)
    if joint <= 0 and not cfg.execute_only:
        logger.warning("The run ends within rcm.warmup=%d, before the DMD term begins.", own.warmup)
    student = ctx.student()
    critic = ctx.networks.network("critic", ctx.source("teacher"))
    teacher = ctx.teacher()
    sampler = few_step_sampler("stochastic", own.sigmas, student.module)
    difference = own.difference(student.module)
    solver = RCMSolver(
        student=student,
        critic=ctx.learner(critic, own.critic_optim, max(joint, 1) * own.critic_updates),
        teacher=teacher.model,
        consistency=ContinuousConsistency(own.warmup, "rcm", own.norm_constant, difference),
        levels=own.levels(student.module),
        path=FlowPath("uniform", own.dmd_shift, *_SCORED),
        start=sampler.sigmas[0],
        rollout_steps=own.rollout_steps,
        critic_updates=own.critic_updates,
        dmd_weight=own.dmd_weight,
        guidance=guidance,
        comparison=ctx.comparison(teacher, ctx.generator(student.module, sampler)),
        negative=teacher.negative,
    )
    return ctx.assemble(solver, sampler)
