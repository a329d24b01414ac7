"""`solver=ode_init`. `config/solver/ode_init.yaml` explains the keys."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from ..base import files
from ..base.condition import Condition
from ..base.errors import UserError
from ..base.schema import Count, NonNegative, Positive
from ..config.denoiser_schema import TaughtRun
from ..config.schema import AUTO, Rule
from ..config.solvers import register_solver
from ..data.buckets import Buckets
from ..data.trajectories import FORMAT_VERSION, Trajectories
from ..models.causal import Causality
from ..preparing.trajectories import Tracer
from ..sampling.causal import CausalSampler
from ..sampling.generator import Generator
from ..sampling.path import shifted
from ..sampling.samplers import check_descending
from ..solvers.ode_init import ODEInitSolver
from .causal import CausalConfig, made_causal
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .distillation import identity, own_sampler
from .networks import ModelSource


@dataclass(frozen=True)
class ODEInitConfig:
    times: tuple[float, ...]
    teacher_steps: Count
    shift: Positive
    guidance: NonNegative | None
    trajectories: Count | None
    batch_size: Count | None
    teacher_recipe: str | None

    def __post_init__(self) -> None:
        if self.times[-1:] != (0,):
            raise ValueError("ode_init.times must end in 0, the clean sample.")
        check_descending("ode_init.times", self.times[:-1], top=1000)
        if len(set(self.sigmas)) < len(self.sigmas):
            raise ValueError("Two of ode_init.times fall on one of the teacher's levels.")

    @property
    def _grid(self) -> list[float]:
        count = self.teacher_steps
        return [min(shifted(1 - i / count, self.shift), 1.0) for i in range(count)]

    @property
    def sigmas(self) -> tuple[float, ...]:
        """The cached levels. A time that is a teacher's level, rounded down, means that level."""
        return tuple(
            next((level for level in self._grid if int(1000 * level + 1e-6) == t), t / 1000)
            for t in self.times[:-1]
        )

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(sorted({*self._grid, *self.sigmas, 0.0}, reverse=True))


@dataclass(frozen=True)
class ODEInitRun(TaughtRun):
    DSET: ClassVar[str] = "moving_digits"

    ode_init: ODEInitConfig
    causal: CausalConfig

    def stays_causal(self, key: str = "continue_from") -> bool:
        return True

    def parent_recipe(self, key: str) -> str | None:
        return self.ode_init.teacher_recipe

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("ode_init.teacher_recipe", "teacher", self.teacher == AUTO)

    def scoring_keys(self) -> Iterator[str]:
        yield from ("causal.*", "ode_init.times")
        yield from super().scoring_keys()


@register_solver("ode_init", ODEInitRun)
def build(cfg: ODEInitRun, ctx: DenoiserContext) -> TrainingSetup:
    source, causality = made_causal(cfg.causal, ctx.student_source())
    teacher = ctx.source("teacher")
    if teacher.was_causal:
        teacher = _causal_teacher(teacher, causality, ctx)
    tracer, device = _tracer(cfg, ctx, teacher), ctx.device
    student = ctx.trained_model("student", source, cfg.optim.total_updates)
    sampler = CausalSampler("stochastic", cfg.ode_init.sigmas)
    chunk_of = {
        frames: torch.tensor([n for n, chunk in enumerate(causality.chunks(frames)) for _ in chunk])
        for _, frames, *_ in ctx.space.shapes
    }
    solver = ODEInitSolver(
        student=student,
        generator=ctx.generator(student.module, sampler),
        sigmas=torch.tensor(sampler.sigmas, device=device),
        chunk_of={frames: numbers.to(device) for frames, numbers in chunk_of.items()},
        prepare=tracer,
        teacher=tracer.teacher,
        evaluator=ctx.evaluator,
        teacher_forced=bool(teacher.was_causal),
    )
    return ctx.assemble(solver, sampler, train=tracer.cache)


def _causal_teacher(teacher: ModelSource, student: Causality, ctx: DenoiserContext) -> ModelSource:
    """Give a teacher from `flow.forcing` its causal attention back, if it suits the student."""
    ctx.require_samples("ODE initialisation from a causal teacher")
    teacher, own = made_causal(CausalConfig(None, None, None), teacher)
    if own.chunk_size != student.chunk_size and not ctx.cfg.execute_only:  # only training needs it
        raise UserError(
            f"The student has chunks of {student.chunk_size} frames, and its causal teacher of "
            f"{own.chunk_size}. Set causal.chunk_size={own.chunk_size}."
        )
    return teacher


def _tracer(cfg: ODEInitRun, ctx: DenoiserContext, teacher: ModelSource) -> Tracer:
    """The maker of the trajectories. They depend on no seed or student, so a sweep shares them."""
    teachers_sampler = own_sampler(teacher)
    own, train = cfg.ode_init, ctx.datasets["train"]
    prompts, count = train.spread(own.trajectories), own.trajectories or len(train)
    guidance = ctx.guidance("ode_init.guidance", own.guidance, "teacher")
    sources, buckets = [row % len(prompts) for row in range(count)], None
    if ctx.space.buckets:  # each has its example's shape, and those of one shape are neighbours
        sources.sort(key=partial(ctx.space.shape_of, prompts))
        buckets = Buckets.of([ctx.space.shape_of(prompts, index) for index in sources])
    key = ctx.world.on_main(
        lambda: (
            {
                "teacher": identity(teacher),
                "encoders": ctx.space.encoders and ctx.space.encoders.link.digest,
                "prompts": prompts.fingerprint(),
                "trajectories": count,
                "levels": own.levels,
                "sigmas": own.sigmas,
                "guidance": guidance,
                "negative_prompt": ctx.prompts.negative_prompt,
                "autocast": cfg.autocast,
            }
            | ({"text_encoder_dtype": cfg.text_encoder_dtype} if cfg.text_encoder_dtype else {})
            | ({"fix_prompts": True} if ctx.prompts.fixed else {})
            | ({"shapes": buckets.shapes} if buckets else {})
        )
    )
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:20]
    folder = files.outputs_dir() / "cache" / f"trajectories_v{FORMAT_VERSION}_{name}"

    def examples(rows: range) -> tuple[Condition, Tensor | None]:
        read = prompts.read([sources[row] for row in rows])
        if not teacher.was_causal:
            return ctx.space.conditions(prompts, read), None
        clips, cond, *_ = ctx.space.inputs(prompts, read)
        assert isinstance(cond, Condition)
        return cond, clips

    def frozen() -> Generator:
        networks = replace(ctx.networks, shared={})  # which keeps no hold on its weights
        return ctx.generator(networks.network(None, teacher), teachers_sampler)

    def release() -> None:
        if ctx.space.encoders:
            ctx.space.encoders.unload_text_encoder()

    batch_size = own.batch_size or ctx.world.data_size
    cache = Trajectories(folder, count, buckets)
    return Tracer(
        cache, frozen, examples, own.levels, own.sigmas, guidance, batch_size, release, key
    )
