"""What the builders of all distilling solvers share."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from ..base import files
from ..base.errors import UserError
from ..config.denoiser_schema import DistillationRun
from ..data.batch import Dataset
from ..models.base import Denoiser
from ..sampling.causal import CausalFlowSampler
from ..sampling.rollout import Rollout
from ..sampling.samplers import FewStepSampler, FlowSampler, Sampler
from .networks import ModelSource
from .prompts import Prompts

_CACHE_VERSION = 1


def few_step_sampler(
    method: Literal["stochastic", "ode"], sigmas: Iterable[float], student: Denoiser
) -> FewStepSampler:
    levels = tuple(map(student.nearest_level, sigmas))
    if len(set(levels)) < len(levels):
        raise UserError("Two of the student's steps fall on one of its timesteps. Spread them.")
    return FewStepSampler(method, levels)


def checked(rollout: Rollout, student: Denoiser, section: str) -> Rollout:
    """Refuse a rollout that leaves an expert untrained. `section` holds its keys in the config."""
    if rollout.neglects_an_expert(student):
        raise UserError(
            f"{section}.last_step_only would never train the high-noise expert, which takes the "
            "student's first step. Leave it out."
        )
    return rollout


def teacher_cache(
    cfg: DistillationRun,
    teacher: ModelSource,
    sampler: Sampler,
    data: Dataset,
    prompts: Prompts,
) -> Path | None:
    """The file for the features of the teacher's samples. A stand-in has none."""
    if teacher.saved is None:
        return None
    key = [*identity(teacher), sampler, data.fingerprint(), cfg.score, cfg.autocast]
    key += filter(None, [prompts.negative_prompt, cfg.text_encoder_dtype, prompts.fixed])
    key += ["text alone"] * (cfg.first_frame is False)
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:20]
    return files.outputs_dir() / "cache" / f"teacher_v{_CACHE_VERSION}_{name}.safetensors"


def identity(source: ModelSource) -> list[object]:
    """All that makes a model what it is, for the key of a cache."""
    if source.saved is None:
        return []
    links = (source.saved.card.base, source.saved.card.encoders)
    return [source.saved.sha256, *(link and link.digest for link in links), source.config]


def own_sampler(teacher: ModelSource) -> FlowSampler:
    """The sampler of a teacher's card. Euler's steps stand in for a scheduler of diffusers."""
    if teacher.saved is None:
        return FlowSampler("euler", steps=1, shift=1, guidance=1)  # a stand-in is never sampled
    sampler = teacher.saved.card.without_scheduler().build_sampler()
    if not isinstance(sampler, FlowSampler):
        raise UserError(
            f"teacher={teacher.saved.reference} is a distilled model, which gives no score. "
            "Name a solver=flow run, or pass this one as student=."
        )
    if isinstance(sampler, CausalFlowSampler) and not teacher.config.get("causal"):
        return FlowSampler(sampler.method, sampler.steps, sampler.shift, sampler.guidance)
    return sampler
