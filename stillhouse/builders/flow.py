"""`solver=flow`. `config/solver/flow.yaml` explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from ..base.errors import UserError
from ..base.expert_files import Expert
from ..base.schema import Count, Fraction, NonNegative, Positive
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import Rule
from ..config.solvers import register_solver
from ..sampling.causal import CausalFlowSampler
from ..sampling.path import FlowPath, Times
from ..sampling.samplers import FlowSampler, RoundedFlowSampler, Sampler
from ..sampling.scheduler import SchedulerSampler
from ..solvers.flow import FlowSolver
from .causal import CausalConfig, made_causal
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .losses import get_loss

_STARTS = ("resume_from", "continue_from")
_LEVELS = "flow.times flow.shift"  # the keys that choose noise levels


@dataclass(frozen=True)
class FlowConfig:
    times: Times
    shift: Positive
    expert: Expert | None
    cond_dropout: Fraction
    loss: Literal["l1", "l2"]
    forcing: Literal["teacher", "diffusion"] | None


@dataclass(frozen=True)
class SamplerConfig:
    method: Literal["euler", "heun", "scheduler"]
    steps: Count
    shift: Positive
    round_levels: bool
    guidance: NonNegative | None
    guidance_2: NonNegative | None


@dataclass(frozen=True)
class FlowRun(DenoiserRun):
    PARENTS: ClassVar[dict[str, str]] = {"continue_from": "flow"}

    flow: FlowConfig
    sampler: SamplerConfig
    causal: CausalConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        guided = self.sampler.guidance not in (None, 1)
        if guided and not self.flow.cond_dropout and self.is_fresh:
            raise ValueError(
                f"sampler.guidance={self.sampler.guidance} needs an unconditional velocity, which "
                "flow.cond_dropout=0 never trains. Try flow.cond_dropout=0.1."
            )
        if self.flow.expert and (self.dataset.fixed_noise or self.data_kind.brings_noise):
            cause = "dataset.fixed_noise" if self.dataset.fixed_noise else "this data"
            raise ValueError(
                f"flow.expert={self.flow.expert} draws that expert's noise levels, but {cause} "
                "sets each sample's own. Leave flow.expert out, to train both."
            )
        if self.flow.forcing and (self.dataset.fixed_noise or self.data_kind.brings_noise):
            cause = "dataset.fixed_noise" if self.dataset.fixed_noise else "this data"
            raise ValueError(
                f"flow.forcing draws a noise level for each chunk, but {cause} sets one for the "
                "whole clip. Train on clean clips."
            )
        if self.flow.forcing and self.sampler.method == "scheduler":
            raise ValueError("flow.forcing samples by chunks. Set sampler.method to euler or heun.")

    def stays_causal(self, key: str = "continue_from") -> bool:
        return self.flow.forcing is not None

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule(_LEVELS, "dataset.fixed_noise", not self.dataset.fixed_noise)
        yield Rule(_LEVELS, "datasource.kind", not self.data_kind.brings_noise)
        yield Rule("causal.* score.long_rollout", "flow.forcing")
        yield Rule("sampler.shift", "sampler.method", self.sampler.method != "scheduler")
        yield Rule("sampler.round_levels", "sampler.shift", self.sampler.shift != 1)

    def scoring_keys(self) -> Iterator[str]:
        yield from ("sampler.*", *["causal.*"] * self.stays_causal())
        guidance = self.sampler.guidance  # null is that of the model it starts from, or else 1
        yield from ["negative_prompt"] * (not self.is_fresh if guidance is None else guidance != 1)
        yield from super().scoring_keys()


@register_solver("flow", FlowRun)
def build(cfg: FlowRun, ctx: DenoiserContext) -> TrainingSetup:
    sampler = _sampler(cfg, ctx)
    ctx.require_samples("solver=flow")
    if (expert := cfg.flow.expert) and ctx.binding.model.boundary is None:
        raise UserError(
            f"flow.expert={expert} needs a model of two experts, and this has one transformer. "
            "Start from a pipeline with both, or leave it out to train at all noise levels."
        )
    source = ctx.start()
    if cfg.flow.forcing:
        source, _ = made_causal(cfg.causal, source)
    model = ctx.trained_model("model", source, cfg.optim.total_updates, expert)
    ctx.prompts.drops = cfg.flow.cond_dropout > 0
    solver = FlowSolver(
        model=model,
        path=FlowPath(
            cfg.flow.times, cfg.flow.shift, boundary=model.module.boundary, expert=expert
        ),
        cond_dropout=cfg.flow.cond_dropout,
        criterion=get_loss(cfg.flow.loss),
        null=ctx.prompts.null(model.module),
        generator=ctx.generator(model.module, sampler),
        evaluator=ctx.evaluator,
        forcing=cfg.flow.forcing,
    )
    setup = ctx.assemble(solver, sampler)
    if cfg.flow.cond_dropout or model.module.takes == "nothing":
        return setup
    return replace(setup, card=replace(setup.card, trained_unconditional=False))


def _sampler(cfg: FlowRun, ctx: DenoiserContext) -> Sampler:
    own = cfg.sampler
    guidance = ctx.guidance("sampler.guidance", own.guidance, *_STARTS, second=own.guidance_2)
    if own.method != "scheduler":
        if cfg.flow.forcing:
            return CausalFlowSampler(own.method, own.steps, own.shift, guidance)
        exact, model = FlowSampler(own.method, own.steps, own.shift, guidance), ctx.binding.model
        shifts = own.round_levels and own.shift != 1
        if shifts and not model.has_levels(exact.levels(model, ctx.space.shape)):
            return RoundedFlowSampler(own.method, own.steps, own.shift, guidance)
        return exact
    found = next((ctx.named[key].card.build_sampler() for key in _STARTS if key in ctx.named), None)
    if not isinstance(found, SchedulerSampler):
        raise UserError(
            "sampler.method=scheduler takes the scheduler of the model that the run starts from, "
            "and there is none. Name a diffusers pipeline as continue_from, or use euler or heun."
        )
    sampler = replace(found, steps=own.steps, guidance=guidance)
    sampler.prepared(ctx.binding.model, ctx.space.shape)  # to refuse it before any training
    return sampler
