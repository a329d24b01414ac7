"""`solver=consistency`. `config/solver/consistency.yaml` explains the keys."""

from dataclasses import dataclass

import torch

from ..base.schema import Count, NonNegative, Positive
from ..sampling.path import shifted
from ..sampling.samplers import check_descending
from ..solvers.consistency import ConsistencySolver
from .distillation import DistillationRun, few_step_sampler, get_comparison, student_origin
from .vision import VisionWorkshop
from .workshop import Assembly


@dataclass(frozen=True)
class ConsistencyConfig:
    steps: tuple[float, ...]
    levels: Count
    shift: Positive
    guidance: NonNegative | None

    def __post_init__(self) -> None:
        check_descending("consistency.steps", self.steps, top=1000)


@dataclass(frozen=True)
class ConsistencyRun(DistillationRun):
    consistency: ConsistencyConfig


def build(cfg: ConsistencyRun, shop: VisionWorkshop) -> Assembly:
    own, teacher = cfg.consistency, shop.origin("teacher")
    guidance = shop.guidance("consistency.guidance", own.guidance, "teacher")
    shop.require_samples("solver=consistency")
    origin = student_origin(shop, teacher)
    student = shop.product("student", origin, cfg.optim.total_updates)
    sampler = few_step_sampler("stochastic", (step / 1000 for step in own.steps), student.module)
    comparison = get_comparison(cfg, shop, teacher, sampler)
    grid = shifted(torch.linspace(1, 0, own.levels + 1, device=shop.world.device), own.shift)
    solver = ConsistencySolver(
        student, comparison.teacher, sampler.sigmas[0] * grid, guidance, comparison
    )
    return shop.assemble(solver, origin, sampler)
