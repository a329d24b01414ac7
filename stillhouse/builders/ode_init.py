"""`solver=ode_init`. `config/solver/ode_init.yaml` explains the keys."""

import hashlib
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from ..base import files
from ..base.schema import Count, NonNegative, Positive
from ..config.solvers import register_solver
from ..data.trajectories import FORMAT_VERSION, Trajectories
from ..modalities.evaluator import Generator
from ..models.base import Denoiser
from ..preparing.trajectories import Tracer
from ..sampling.causal import CausalSampler
from ..sampling.path import shifted
from ..sampling.samplers import check_descending
from ..solvers.ode_init import ODEInitSolver
from .causal import CausalConfig, causal_student
from .context import TrainingSetup
from .denoiser_context import DenoiserContext
from .distillation import TaughtRun, identity, own_sampler
from .networks import ModelSource


@dataclass(frozen=True)
class ODEInitConfig:
    times: tuple[float, ...]
    teacher_steps: Count
    shift: Positive
    guidance: NonNegative | None
    trajectories: Count | None
    batch_size: Count | None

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
        """A time that is one of the teacher's, cut to a whole number, means that level."""
        return tuple(
            next((level for level in self._grid if int(1000 * level + 1e-6) == t), t / 1000)
            for t in self.times[:-1]
        )

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(sorted({*self._grid, *self.sigmas, 0.0}, reverse=True))


@dataclass(frozen=True)
class ODEInitRun(TaughtRun):
    CAUSAL: ClassVar[bool] = True
    DSET: ClassVar[str] = "moving_digits"

    ode_init: ODEInitConfig
    causal: CausalConfig


@register_solver("ode_init", ODEInitRun)
def build(cfg: ODEInitRun, ctx: DenoiserContext) -> TrainingSetup:
    teacher = ctx.source("teacher")
    teachers_sampler = own_sampler(teacher)
    source, causality = causal_student(cfg.causal, ctx, teacher)
    student = ctx.trained_model("student", source, cfg.optim.total_updates)
    sampler = CausalSampler("stochastic", cfg.ode_init.sigmas)
    tracer, device = _tracer(cfg, ctx, teacher), ctx.world.device
    chunks = causality.chunks(student.module.shape[1])
    solver = ODEInitSolver(
        student=student,
        sampler=sampler,
        sigmas=torch.tensor(sampler.sigmas, device=device),
        chunk_of=torch.tensor([n for n, chunk in enumerate(chunks) for _ in chunk], device=device),
        prepare=tracer,
        teacher=lambda: Generator(teachers_sampler, tracer.teacher()),
        evaluator=ctx.evaluator,
    )
    return ctx.assemble(solver, source, sampler, train=tracer.cache)


def _tracer(cfg: ODEInitRun, ctx: DenoiserContext, teacher: ModelSource) -> Tracer:
    """The cache does not depend on the seed or the student, so a sweep shares it."""
    own, train = cfg.ode_init, ctx.datasets["train"]
    prompts, count = train.spread(own.trajectories), own.trajectories or len(train)
    guidance = ctx.guidance("ode_init.guidance", own.guidance, "teacher")
    source = ctx.world.on_main(
        lambda: {
            "teacher": identity(teacher),
            "encoders": ctx.binding.space.encoders and ctx.binding.space.encoders.link.digest,
            "prompts": prompts.fingerprint(),
            "trajectories": count,
            "levels": own.levels,
            "sigmas": own.sigmas,
            "guidance": guidance,
            "negative_prompt": ctx.negative_prompt,
            "autocast": cfg.autocast,
        }
    )
    name = hashlib.sha256(repr(source).encode()).hexdigest()[:20]
    folder = files.outputs_dir() / "cache" / f"trajectories_v{FORMAT_VERSION}_{name}"

    def conditions(rows: range) -> Tensor:
        stored = prompts.read([row % len(prompts) for row in rows]).cond
        return ctx.binding.space.conditions(prompts, stored)

    def frozen() -> Denoiser:
        return ctx.frozen(teacher, replace(ctx.networks, shared={}))  # which keeps no hold on it

    def release() -> None:
        if ctx.binding.space.encoders:
            ctx.binding.space.encoders.unload_text_encoder()

    batch_size = own.batch_size or ctx.world.size
    cache = Trajectories(folder, count)
    return Tracer(
        cache, frozen, conditions, own.levels, own.sigmas, guidance, batch_size, release, source
    )
