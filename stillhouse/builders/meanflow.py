"""`solver=meanflow`. `config/solver/meanflow.yaml` explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from ..base.errors import UserError
from ..base.schema import Decay, Fraction, NonNegative, Positive
from ..config.denoiser_schema import DistillationRun
from ..config.schema import Rule
from ..config.solvers import register_solver
from ..modalities.comparison import Alone
from ..models import sigma_end
from ..sampling.flow_map import FlowMapSampler
from ..solvers.meanflow import Direction, Intervals, MeanFlowSolver
from .context import TrainingSetup
from .continuous import ContinuousConfig
from .denoiser_context import DenoiserContext
from .distillation import few_step_sampler


@dataclass(frozen=True)
class MeanFlowConfig(ContinuousConfig):
    SECTION: ClassVar[str] = "meanflow"

    instant: Fraction
    to_data: Fraction
    direction: Direction
    weighting: Literal["adaptive", "anyflow"]
    power: NonNegative
    constant: Positive
    mix: Decay | None
    mean_negative: bool
    cond_dropout: Decay

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.instant + self.to_data > 1:
            raise ValueError(
                f"meanflow.instant={self.instant} and meanflow.to_data={self.to_data} are shares "
                "of one batch, and add up to more than 1."
            )
        if self.weighting == "anyflow" and not self.instant:
            raise ValueError("meanflow.weighting=anyflow needs meanflow.instant above 0.")


@dataclass(frozen=True)
class MeanFlowRun(DistillationRun):
    teacher: str | None  # type: ignore[assignment]
    meanflow: MeanFlowConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher is None and self.compare.against == "teacher":
            raise ValueError("compare.against=teacher needs a teacher, and teacher is null.")
        if self.guides_itself and not self.meanflow.cond_dropout:
            raise ValueError(
                f"meanflow.guidance={self.meanflow.guidance} needs an unconditional velocity, "
                "which meanflow.cond_dropout=0 never trains. Try meanflow.cond_dropout=0.1."
            )

    @property
    def guides_itself(self) -> bool:
        return self.teacher is None and self.meanflow.guidance not in (None, 1)

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield from self.meanflow.rules()
        adaptive, taught = self.meanflow.weighting == "adaptive", self.teacher is not None
        yield Rule("meanflow.power meanflow.constant", "meanflow.weighting", adaptive)
        yield Rule("compare.* offload.frozen", "teacher", taught)
        keys = "meanflow.mix meanflow.mean_negative meanflow.cond_dropout"
        yield Rule(keys, "teacher" if taught else "meanflow.guidance", self.guides_itself)

    def scoring_keys(self) -> Iterator[str]:
        yield "meanflow.steps"
        yield from super().scoring_keys()


@register_solver("meanflow", MeanFlowRun)
def build(cfg: MeanFlowRun, ctx: DenoiserContext) -> TrainingSetup:
    own, source = cfg.meanflow, ctx.student_source()
    own.check(ctx)
    guidance = own.guidance_in(ctx)
    if cfg.guides_itself and ctx.binding.model.embedded_guidance is not None:
        raise UserError(
            "With teacher=null, meanflow.guidance needs an unconditional velocity, and this model "
            "embeds its guidance instead. Name it as the teacher, or leave meanflow.guidance out."
        )
    source = replace(source, config=source.config | {sigma_end.KEY: True})
    student = ctx.trained_model("student", source, cfg.optim.total_updates)
    teacher = ctx.teacher() if cfg.teacher else None
    sampler = FlowMapSampler("flow_map", few_step_sampler("ode", own.sigmas, student.module).sigmas)
    made = ctx.generator(student.module, sampler)
    ctx.prompts.drops = cfg.guides_itself
    solver = MeanFlowSolver(
        student=student,
        teacher=teacher.model if teacher else None,
        intervals=Intervals(own.levels(student.module), own.instant, own.to_data),
        comparison=ctx.comparison(teacher, made) if teacher else Alone(ctx.evaluator, made),
        direction=own.direction,
        weighting=own.weighting,
        power=own.power,
        constant=own.constant,
        warmup=own.warmup,
        difference=own.difference(student.module),
        guidance=guidance,
        negative=(teacher or made).negative,
        mix=1 - 1 / max(guidance, 1) if own.mix is None else own.mix,
        mean_negative=own.mean_negative,
        cond_dropout=own.cond_dropout * cfg.guides_itself,
        null=ctx.prompts.null(student.module),
    )
    return ctx.assemble(solver, sampler)
