"""`solver=ladd`. `config/solver/ladd.yaml` explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..config.denoiser_schema import DistillationRun
from ..config.schema import Rule
from ..config.solvers import register_solver
from ..sampling.rollout import Rollout
from ..sampling.samplers import check_descending
from ..solvers.ladd import LADDSolver
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .discriminator import HeadConfig, get_discriminator
from .distillation import checked, few_step_sampler


@dataclass(frozen=True)
class LADDConfig:
    steps: tuple[float, ...]
    sampler: Literal["stochastic", "ode"]
    rollout: Literal["simulate", "data_latent"]
    last_step_only: bool
    head: HeadConfig

    def __post_init__(self) -> None:
        check_descending("ladd.steps", self.steps, top=1000)
        self.head.check("ladd.head")


@dataclass(frozen=True)
class LADDRun(DistillationRun):
    ladd: LADDConfig

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("ladd.last_step_only", "ladd.rollout", self.ladd.rollout == "simulate")
        yield Rule("ladd.head.r1_noise", "ladd.head.r1_weight")

    def scoring_keys(self) -> Iterator[str]:
        yield from ("ladd.steps", "ladd.sampler")
        yield from super().scoring_keys()


@register_solver("ladd", LADDRun)
def build(cfg: LADDRun, ctx: DenoiserContext) -> TrainingSetup:
    own = cfg.ladd
    ctx.require_samples("solver=ladd")
    student, teacher = ctx.student(), ctx.teacher()
    sampler = few_step_sampler(own.sampler, (step / 1000 for step in own.steps), student.module)
    solver = LADDSolver(
        student=student,
        discriminator=get_discriminator(own.head, ctx, teacher.model, "solver=ladd"),
        rollout=checked(Rollout(sampler, own.rollout, own.last_step_only), student.module, "ladd"),
        comparison=ctx.comparison(teacher, ctx.generator(student.module, sampler)),
    )
    return ctx.assemble(solver, sampler)
