"""What the builders of all distilling solvers share."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

from ..base import files
from ..base.errors import UserError
from ..base.schema import Count
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import AUTO
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..sampling.samplers import FewStepSampler, FlowSampler
from .denoiser_context import DenoiserContext
from .networks import ModelSource

_CACHE_VERSION = 1


@dataclass(frozen=True)
class CompareConfig:
    against: Literal["data", "teacher"]
    teacher_steps: Count | None


@dataclass(frozen=True)
class TaughtRun(DenoiserRun):
    PARENTS: ClassVar[dict[str, str]] = {"teacher": "flow"}
    REFERENCES: ClassVar[tuple[str, ...]] = (*DenoiserRun.REFERENCES, "student", "teacher")
    ROLES: ClassVar[tuple[str, ...]] = ("student",)

    teacher: str
    student: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.student not in (None, AUTO) and self.continue_from:
            raise ValueError("student and continue_from both name the student's start. Keep one.")
        if self.dataset.fixed_noise:
            raise ValueError("dataset.fixed_noise applies to solver=flow alone.")


@dataclass(frozen=True)
class DistillationRun(TaughtRun):
    compare: CompareConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.compare.against == "teacher" and self.score.features is None:
            raise ValueError("compare.against=teacher needs scores. Set score.features=dinov2.")


def student_source(ctx: DenoiserContext, teacher: ModelSource) -> ModelSource:
    return ctx.start(otherwise=ctx.source("student", otherwise=teacher))


def few_step_sampler(
    method: Literal["stochastic", "ode"], sigmas: Iterable[float], student: Denoiser
) -> FewStepSampler:
    levels = tuple(map(student.nearest_level, sigmas))
    if len(set(levels)) < len(levels):
        raise UserError("Two of the student's steps fall on one of its timesteps. Spread them.")
    return FewStepSampler(method, levels)


def get_comparison(
    cfg: DistillationRun, ctx: DenoiserContext, source: ModelSource, sampler: FewStepSampler
) -> Comparison:
    """It holds the frozen teacher, which comes from `source`."""
    own = own_sampler(source).adjusted(cfg.compare.teacher_steps, None)
    comparison = Comparison(ctx.evaluator, ctx.frozen(source), own, sampler)
    if cfg.compare.against == "teacher" and source.saved:
        conditions = ctx.datasets["evaluate"].fingerprint()
        key = [*identity(source), own, conditions, cfg.score, cfg.autocast]
        key += filter(None, [ctx.negative_prompt])
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:20]
        cache = files.outputs_dir() / "cache" / f"teacher_v{_CACHE_VERSION}_{name}.safetensors"
        reference = partial(comparison.teacher_features, cache)
        return replace(comparison, evaluator=replace(ctx.evaluator, reference=reference))
    return comparison


def identity(source: ModelSource) -> list[object]:
    """For the key of a cache: all that makes a model what it is."""
    if source.saved is None:
        return []
    links = (source.saved.card.base, source.saved.card.encoders)
    return [source.saved.sha256, *(link and link.digest for link in links), source.config]


def own_sampler(teacher: ModelSource) -> FlowSampler:
    if teacher.saved is None:
        return FlowSampler("euler", steps=1, shift=1, guidance=1)  # a stand-in is never sampled
    sampler = teacher.saved.card.build_sampler()
    if not isinstance(sampler, FlowSampler):
        raise UserError(
            f"teacher={teacher.saved.reference} is a distilled model, which gives no score. "
            "Name a solver=flow run, or pass this one as student=."
        )
    return sampler
