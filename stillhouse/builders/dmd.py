"""`solver=dmd`. `config/solver/dmd.yaml` explains the keys."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..base.errors import UserError
from ..base.schema import Count, Fraction, NonNegative, Positive
from ..sampling.path import FlowPath, Times, shifted
from ..sampling.rollout import Rollout
from ..sampling.samplers import FewStepSampler, FlowSampler, check_descending
from ..solvers.dmd import DMDSolver
from .models import Origin, get_critic
from .schema import OptimizerConfig, RunConfig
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
    interval: Count
    guidance: NonNegative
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
class DMDRun(RunConfig):
    PARENTS: ClassVar[dict[str, str]] = {"teacher": "flow"}

    teacher: str
    student: str | None
    critic: str | None
    dmd: DMDConfig

    def __post_init__(self) -> None:
        if self.student and self.continue_from:
            raise ValueError("student and continue_from both name the student's start. Keep one.")


def build(cfg: DMDRun, shop: Workshop) -> Assembly:
    dmd, updates = cfg.dmd, cfg.optim.total_updates
    teacher = shop.origin("teacher")
    student = shop.start(otherwise=shop.origin("student", otherwise=teacher))
    critic = shop.origin("critic", otherwise=teacher)
    sampler = FewStepSampler(dmd.sampler, dmd.sigmas)
    critic_model = get_critic(critic, cfg, shop.world, shop.mesh, with_head=dmd.gan.weight > 0)
    solver = DMDSolver(
        student=shop.product(student, math.ceil(updates / dmd.interval)),
        critic=shop.learner(critic_model, dmd.critic_optim, updates),
        teacher=shop.model(teacher, trained=False),
        rollout=Rollout(sampler, dmd.rollout),
        path=FlowPath(dmd.times, dmd.shift, dmd.sigma_min, dmd.sigma_max),
        interval=dmd.interval,
        guidance=dmd.guidance,
        gan_weight=dmd.gan.weight,
        gan_critic_weight=dmd.gan.critic_weight,
        teacher_sampler=_own_sampler(teacher),
        judge=shop.judge,
    )
    return shop.assemble(solver, student, sampler)


def _own_sampler(teacher: Origin) -> FlowSampler:
    if teacher.saved is None:
        return FlowSampler("euler", steps=1, shift=1, guidance=1)  # a stand-in is never sampled
    sampler = teacher.saved.card.build_sampler()
    if not isinstance(sampler, FlowSampler):
        raise UserError(
            f"teacher={teacher.saved.reference} is a distilled model, which gives no score. "
            "Name a solver=flow run, or pass this one as student=."
        )
    return sampler
