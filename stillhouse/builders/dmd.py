"""`solver=dmd`. `config/solver/dmd.yaml` explains the keys."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..base.errors import UserError
from ..base.schema import Count, Fraction, NonNegative, Positive
from ..config.denoiser_schema import DistillationRun
from ..config.schema import OptimizerConfig, Rule
from ..config.solvers import register_solver
from ..models.base import Denoiser
from ..sampling.path import FlowPath, Times, shifted
from ..sampling.rollout import CausalRollout, Rollout
from ..sampling.samplers import check_descending
from ..solvers.dmd import DMDSolver
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .distillation import few_step_sampler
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
    guidance_2: NonNegative | None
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

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("dmd.gan.*", "dmd.gan.weight")
        yield Rule("dmd.last_step_only", "dmd.rollout", self.dmd.rollout == "simulate")

    def scoring_keys(self) -> Iterator[str]:
        yield from ("dmd.steps", "dmd.sampler", "dmd.warp", *["dmd.shift"] * self.dmd.warp)
        yield from super().scoring_keys()


@register_solver("dmd", DMDRun)
def build(cfg: DMDRun, ctx: DenoiserContext) -> TrainingSetup:
    def rollout(student: Denoiser) -> Rollout:
        sampler = few_step_sampler(cfg.dmd.sampler, cfg.dmd.sigmas, student)
        rollout = Rollout(sampler, cfg.dmd.rollout, cfg.dmd.last_step_only)
        if rollout.neglects_an_expert(student):
            raise UserError(
                "dmd.last_step_only would never train the high-noise expert, which takes the "
                "student's first step. Leave it out."
            )
        return rollout

    if cfg.dmd.rollout == "data_latent":
        ctx.require_samples("dmd.rollout=data_latent")
    return assemble_dmd(cfg, ctx, ctx.student_source(), rollout)


def assemble_dmd(
    cfg: DMDRun,
    ctx: DenoiserContext,
    source: ModelSource,
    rollout_of: Callable[[Denoiser], Rollout | CausalRollout],
) -> TrainingSetup:
    """Build DMD2 for a student that starts from `source`, and the rollout that suits it."""
    dmd, updates = cfg.dmd, cfg.optim.total_updates
    if dmd.gan.weight:
        ctx.require_samples("dmd.gan.weight")
    student = ctx.trained_model("student", source, math.ceil(updates / dmd.interval))
    critic = ctx.networks.critic(ctx.source("critic", ctx.source("teacher")), dmd.gan.weight > 0)
    sampler = (rollout := rollout_of(student.module)).sampler
    teacher = ctx.teacher()
    solver = DMDSolver(
        student=student,
        critic=ctx.learner(critic, dmd.critic_optim, updates),
        teacher=teacher.model,
        rollout=rollout,
        path=FlowPath(dmd.times, dmd.shift, dmd.sigma_min, dmd.sigma_max, teacher.model.boundary),
        interval=dmd.interval,
        guidance=ctx.guidance("dmd.guidance", dmd.guidance, "teacher", second=dmd.guidance_2),
        gan_weight=dmd.gan.weight,
        gan_critic_weight=dmd.gan.critic_weight,
        comparison=ctx.comparison(teacher, ctx.generator(student.module, sampler)),
        negative=teacher.negative,
    )
    return ctx.assemble(solver, sampler)
