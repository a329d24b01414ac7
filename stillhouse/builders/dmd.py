"""`solver=dmd`. `config/solver/dmd.yaml` explains the keys."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..base.schema import Count, Fraction, NonNegative, Positive
from ..config.schema import OptimizerConfig
from ..config.solvers import register_solver
from ..models.base import Denoiser
from ..sampling.path import FlowPath, Times, shifted
from ..sampling.rollout import CausalRollout, Rollout
from ..sampling.samplers import check_descending
from ..solvers.dmd import DMDSolver
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .distillation import DistillationRun, few_step_sampler, get_comparison, student_source
from .networks import ModelSource


@dataclass(frozen=True)
class GANConfig:
    weight: NonNegative
    critic_weight: Positive


@dataclass(frozen=True)
class DMDConfig:
    steps: tuple[float, ...]
    warp: bool
    sampler: Literal["stochastic", "ode"]
    rollout: Literal["simulate", "data_latent"]
    last_step_only: bool
    interval: Count
    guidance: NonNegative | None
    times: Times
    shift: Positive
    sigma_min: Fraction
    sigma_max: Fraction
    critic_optim: OptimizerConfig
    gan: GANConfig

    def __post_init__(self) -> None:
        check_descending("dmd.steps", self.steps, top=1000)
        if self.sigma_min > self.sigma_max:
            raise ValueError(
                f"dmd.sigma_min={self.sigma_min} must not exceed dmd.sigma_max={self.sigma_max}."
            )

    @property
    def sigmas(self) -> tuple[float, ...]:
        levels = (step / 1000 for step in self.steps)
        return tuple(min(shifted(u, self.shift), 1.0) if self.warp else u for u in levels)


@dataclass(frozen=True)
class DMDRun(DistillationRun):
    REFERENCES: ClassVar[tuple[str, ...]] = (*DistillationRun.REFERENCES, "critic")
    ROLES: ClassVar[tuple[str, ...]] = ("student", "critic")

    critic: str | None
    dmd: DMDConfig


@register_solver("dmd", DMDRun)
def build(cfg: DMDRun, ctx: DenoiserContext) -> TrainingSetup:
    def rollout(student: Denoiser) -> Rollout:
        sampler = few_step_sampler(cfg.dmd.sampler, cfg.dmd.sigmas, student)
        return Rollout(sampler, cfg.dmd.rollout, cfg.dmd.last_step_only)

    if cfg.dmd.rollout == "data_latent":
        ctx.require_samples("dmd.rollout=data_latent")
    teacher = ctx.source("teacher")
    return assemble_dmd(cfg, ctx, teacher, student_source(ctx, teacher), rollout)


def assemble_dmd(
    cfg: DMDRun,
    ctx: DenoiserContext,
    teacher: ModelSource,
    source: ModelSource,
    rollout_of: Callable[[Denoiser], Rollout | CausalRollout],
) -> TrainingSetup:
    """`source` is the student's."""
    dmd, updates = cfg.dmd, cfg.optim.total_updates
    if dmd.gan.weight:
        ctx.require_samples("dmd.gan.weight")
    student = ctx.trained_model("student", source, math.ceil(updates / dmd.interval))
    critic = ctx.networks.critic(ctx.source("critic", teacher), with_head=dmd.gan.weight > 0)
    sampler = (rollout := rollout_of(student.module)).sampler
    comparison = get_comparison(cfg, ctx, teacher, sampler)
    solver = DMDSolver(
        student=student,
        critic=ctx.learner(critic, dmd.critic_optim, updates),
        teacher=comparison.teacher,
        rollout=rollout,
        path=FlowPath(dmd.times, dmd.shift, dmd.sigma_min, dmd.sigma_max),
        interval=dmd.interval,
        guidance=ctx.guidance("dmd.guidance", dmd.guidance, "teacher"),
        gan_weight=dmd.gan.weight,
        gan_critic_weight=dmd.gan.critic_weight,
        comparison=comparison,
    )
    return ctx.assemble(solver, source, sampler)
