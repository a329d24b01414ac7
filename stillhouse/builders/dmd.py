"""`solver=dmd`. `config/solver/dmd.yaml` explains the keys."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..base.schema import Count, Fraction, NonNegative, Positive
from ..sampling.path import FlowPath, Times, shifted
from ..sampling.rollout import Rollout
from ..sampling.samplers import check_descending
from ..solvers.dmd import DMDSolver
from .distillation import DistillationRun, few_step_sampler, get_comparison, student_origin
from .schema import OptimizerConfig
from .workshop import Assembly, Workshop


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


def build(cfg: DMDRun, shop: Workshop) -> Assembly:
    dmd, updates = cfg.dmd, cfg.optim.total_updates
    teacher = shop.origin("teacher")
    origin = student_origin(shop, teacher)
    student = shop.product("student", origin, math.ceil(updates / dmd.interval))
    critic = shop.factory.critic(shop.origin("critic", teacher), with_head=dmd.gan.weight > 0)
    sampler = few_step_sampler(dmd.sampler, dmd.sigmas, student.module)
    comparison = get_comparison(cfg, shop, teacher, sampler)
    solver = DMDSolver(
        student=student,
        critic=shop.learner(critic, dmd.critic_optim, updates),
        teacher=comparison.teacher,
        rollout=Rollout(sampler, dmd.rollout, dmd.last_step_only),
        path=FlowPath(dmd.times, dmd.shift, dmd.sigma_min, dmd.sigma_max),
        interval=dmd.interval,
        guidance=shop.guidance("dmd.guidance", dmd.guidance, "teacher"),
        gan_weight=dmd.gan.weight,
        gan_critic_weight=dmd.gan.critic_weight,
        comparison=comparison,
    )
    return shop.assemble(solver, origin, sampler)
