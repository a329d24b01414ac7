"""`solver=flow`. `config/solver/flow.yaml` explains the keys."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ..base.schema import Count, Fraction, NonNegative, Positive
from ..sampling.path import FlowPath, Times
from ..sampling.samplers import FlowSampler
from ..solvers.flow import FlowSolver
from .losses import get_loss
from .vision import VisionWorkshop
from .vision_schema import VisionRun
from .workshop import Assembly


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
class FlowRun(VisionRun):
    PARENTS: ClassVar[dict[str, str]] = {"continue_from": "flow"}

    flow: FlowConfig
    sampler: SamplerConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        guided = self.sampler.guidance not in (None, 1)
        if guided and not self.flow.cond_dropout and not self.continue_from:
            raise ValueError(
                f"sampler.guidance={self.sampler.guidance} needs an unconditional velocity, which "
                "flow.cond_dropout=0 never trains. Try flow.cond_dropout=0.1."
            )


def build(cfg: FlowRun, shop: VisionWorkshop) -> Assembly:
    own = cfg.sampler
    guidance = shop.guidance("sampler.guidance", own.guidance, "resume_from", "continue_from")
    sampler = FlowSampler(own.method, own.steps, own.shift, guidance)
    shop.require_samples("solver=flow")
    origin = shop.start()
    solver = FlowSolver(
        model=shop.product("model", origin, cfg.optim.total_updates),
        path=FlowPath(cfg.flow.times, cfg.flow.shift),
        cond_dropout=cfg.flow.cond_dropout,
        criterion=get_loss(cfg.flow.loss),
        sampler=sampler,
        judge=shop.judge,
    )
    return shop.assemble(solver, origin, sampler)
