"""`solver=flow`. `config/solver/flow.yaml` explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from ..base.schema import Count, Fraction, NonNegative, Positive
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import Rule
from ..config.solvers import register_solver
from ..sampling.path import FlowPath, Times
from ..sampling.samplers import FlowSampler
from ..solvers.flow import FlowSolver
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .losses import get_loss


@dataclass(frozen=True)
class FlowConfig:
    times: Times
    shift: Positive
    cond_dropout: Fraction
    loss: Literal["l1", "l2"]


@dataclass(frozen=True)
class SamplerConfig:
    method: Literal["euler", "heun"]
    steps: Count
    shift: Positive
    guidance: NonNegative | None


@dataclass(frozen=True)
class FlowRun(DenoiserRun):
    PARENTS: ClassVar[dict[str, str]] = {"continue_from": "flow"}

    flow: FlowConfig
    sampler: SamplerConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        guided = self.sampler.guidance not in (None, 1)
        if guided and not self.flow.cond_dropout and self.is_fresh:
            raise ValueError(
                f"sampler.guidance={self.sampler.guidance} needs an unconditional velocity, which "
                "flow.cond_dropout=0 never trains. Try flow.cond_dropout=0.1."
            )

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("flow.times flow.shift", "dataset.fixed_noise", not self.dataset.fixed_noise)
        yield Rule("flow.times flow.shift", "datasource.kind", not self.data_kind.brings_noise)

    def scoring_keys(self) -> Iterator[str]:
        yield "sampler.*"
        guidance = self.sampler.guidance  # null is that of the model it starts from, or else 1
        yield from ["negative_prompt"] * (not self.is_fresh if guidance is None else guidance != 1)
        yield from super().scoring_keys()


@register_solver("flow", FlowRun)
def build(cfg: FlowRun, ctx: DenoiserContext) -> TrainingSetup:
    own = cfg.sampler
    guidance = ctx.guidance("sampler.guidance", own.guidance, "resume_from", "continue_from")
    sampler = FlowSampler(own.method, own.steps, own.shift, guidance)
    ctx.require_samples("solver=flow")
    model = ctx.model()
    ctx.prompts.drops = cfg.flow.cond_dropout > 0
    solver = FlowSolver(
        model=model,
        path=FlowPath(cfg.flow.times, cfg.flow.shift),
        cond_dropout=cfg.flow.cond_dropout,
        criterion=get_loss(cfg.flow.loss),
        null=ctx.prompts.null(model.module),
        generator=ctx.generator(model.module, sampler),
        evaluator=ctx.evaluator,
    )
    setup = ctx.assemble(solver, sampler)
    if cfg.flow.cond_dropout or model.module.takes == "nothing":
        return setup
    return replace(setup, card=replace(setup.card, trained_unconditional=False))
