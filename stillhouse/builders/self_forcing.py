"""`solver=self_forcing`: DMD2 with a causal rollout. Its YAML file explains the keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ..base.errors import UserError
from ..base.schema import Decay, Natural
from ..config.solvers import register_solver
from ..sampling.causal import CausalSampler
from ..sampling.rollout import CausalRollout
from .causal import CausalConfig, causal_student
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .dmd import DMDRun, assemble_dmd


@dataclass(frozen=True)
class SelfForcingConfig:
    same_step_across_blocks: bool
    start_gradient_frame: Natural
    context_noise: Decay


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

    def scoring_keys(self) -> Iterator[str]:
        yield from ("causal.*", "self_forcing.context_noise")
        yield from super().scoring_keys()


@register_solver("self_forcing", SelfForcingRun)
def build(cfg: SelfForcingRun, ctx: DenoiserContext) -> TrainingSetup:
    own, (source, causality) = cfg.self_forcing, causal_student(cfg.causal, ctx)
    last = causality.chunks(min(shape[1] for shape in ctx.space.shapes))[-1]
    if own.start_gradient_frame > last.start:
        raise UserError(
            f"self_forcing.start_gradient_frame={own.start_gradient_frame} leaves none of the "
            f"{last.stop} latent frames to train: the last chunk begins at frame {last.start}."
        )
    sampler = CausalSampler(cfg.dmd.sampler, cfg.dmd.sigmas, own.context_noise)
    rollout = CausalRollout(
        sampler, own.same_step_across_blocks, cfg.dmd.last_step_only, own.start_gradient_frame
    )
    return assemble_dmd(cfg, ctx, source, lambda student: rollout)
