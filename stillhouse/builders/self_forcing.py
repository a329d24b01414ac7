"""`solver=self_forcing`: DMD2 with a causal rollout. Its YAML file explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ..base.errors import UserError
from ..base.schema import Decay, Natural
from ..config.schema import AUTO, Rule
from ..config.solvers import register_solver
from ..sampling.causal import CausalSampler
from ..sampling.rollout import CausalRollout
from .causal import CausalConfig, made_causal
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .dmd import DMDRun, assemble_dmd


@dataclass(frozen=True)
class SelfForcingConfig:
    same_step_across_blocks: bool
    start_gradient_frame: Natural
    context_noise: Decay
    extra_chunks: Natural
    student_recipe: str | None


@dataclass(frozen=True)
class SelfForcingRun(DMDRun):
    PARENTS: ClassVar[dict[str, str]] = {"teacher": "flow", "student": "ode_init"}
    CAUSAL: ClassVar[bool] = True
    DSET: ClassVar[str] = "moving_digits"

    self_forcing: SelfForcingConfig
    causal: CausalConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dmd.rollout != "simulate":
            raise ValueError("Self-Forcing always simulates. Leave dmd.rollout out.")
        one_exit = self.self_forcing.same_step_across_blocks or self.dmd.last_step_only
        if self.dmd.decoupled and not one_exit:
            raise ValueError("dmd.decoupled needs self_forcing.same_step_across_blocks=true.")

    def parent_recipe(self, key: str) -> str | None:
        return self.self_forcing.student_recipe if key == "student" else None

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("self_forcing.student_recipe", "student", self.student == AUTO)

    def scoring_keys(self) -> Iterator[str]:
        yield from ("causal.*", "self_forcing.context_noise")
        yield from super().scoring_keys()


@register_solver("self_forcing", SelfForcingRun)
def build(cfg: SelfForcingRun, ctx: DenoiserContext) -> TrainingSetup:
    own, (source, causality) = cfg.self_forcing, made_causal(cfg.causal, ctx.student_source())
    last = causality.chunks(min(shape[1] for shape in ctx.space.shapes))[-1]
    if own.start_gradient_frame > last.start:
        raise UserError(
            f"self_forcing.start_gradient_frame={own.start_gradient_frame} leaves none of the "
            f"{last.stop} latent frames to train: the last chunk begins at frame {last.start}."
        )
    encoders = ctx.space.encoders
    encodes = own.extra_chunks and encoders and encoders.time_factor > 1
    if encodes and not last.start:
        raise UserError(
            "self_forcing.extra_chunks leaves the first chunk of a clip untrained, and these clips "
            f"of {last.stop} latent frames have no other. Lower causal.chunk_size."
        )
    sampler = CausalSampler(cfg.dmd.sampler, cfg.dmd.sigmas, own.context_noise)
    rollout = CausalRollout(
        sampler,
        own.same_step_across_blocks,
        cfg.dmd.last_step_only,
        own.start_gradient_frame,
        own.extra_chunks,
        ctx.space.as_first_frame if encodes else None,
    )
    return assemble_dmd(cfg, ctx, source, lambda student: rollout)
