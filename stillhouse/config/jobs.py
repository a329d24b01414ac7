"""Translates a flat description of a video workload into the overrides of a `dora run`."""

import importlib.util
import logging
import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ..base.errors import UserError
from ..base.schema import plain
from ..pipelines.sizes import check_side, latent_frames
from .compose import compose
from .job_fields import Job, applying, read_job
from .job_models import Wan, describe
from .literals import literal, literal_overrides
from .overrides import by_key, value_of, written

logger = logging.getLogger(__name__)

_ACCUMULATE = 8
_SELF_FORCING_EMA_STEP = 200
_SIZE = {"height": 480, "width": 832, "num_latent_t": 20, "num_frames": 77}

Settings = dict[str, Any]


def build_training_config(job: Mapping[str, Any], output_dir: str | PathLike[str]) -> DictConfig:
    """The checked config of a job. `dora.dir`, its Dora folder, is `output_dir`."""
    cfg = plain(compose(job_overrides(read_job(job))).cfg)
    return DictConfig(literal(cfg | {"dora": {"dir": str(Path(output_dir).expanduser())}}))


def job_overrides(job: Job) -> list[str]:
    """Translate a job into the overrides of a `dora run`.

    `recipe=job` holds the fixed defaults. The job's own `overrides` win over all the rest.
    """
    model = describe("model_id", job.model_id) if job.model_id else None
    if model is None and job.real_score_model_path and "real_score_model_path" in applying(job):
        model = describe(
            "real_score_model_path", job.real_score_model_path
        )  # as the student starts
    own = by_key(literal_overrides(job.overrides))
    accumulate = _number(own, "optim.accumulate", _ACCUMULATE)
    given, group = _number(own, "optim.accumulate", 0), _number(own, "parallel.sequence", 1)
    if given > 0 and group > 1 and "dataset.batch_size" not in own:
        # A group of ranks takes all of their samples, still `train_batch_size` at a time.
        own["optim.accumulate"] = str(given * group)
    settings = {
        "recipe": "job",
        **_data(job, model),
        **_WORKLOADS[job.workload_type](job, model),
        "optim.lr": job.learning_rate,
        "optim.max_updates": job.max_train_steps,
        "dataset.batch_size": job.train_batch_size * job.num_gpus * accumulate,
        "generate.prompts_file": job.validation_dataset_file,
        "autocast": (model and model.is_large) or None,
        "logging.log_wandb": bool(importlib.util.find_spec("wandb")) or None,
    }
    settings = {"solver": settings.pop("solver")} | settings
    texts = {key: _text(value) for key, value in settings.items() if value is not None}
    return [f"{key}={text}" for key, text in (texts | own).items()]


def _number(overrides: Mapping[str, str], key: str, otherwise: int) -> int:
    """An override's whole number. Any other value is left for `compose` to refuse."""
    value = value_of(key, overrides.get(key, ""), is_list=False)
    return value if isinstance(value, int) else otherwise


def _text(value: Any) -> str:
    """Format a value for an override. Paths and names need no Hydra quotes."""
    if not isinstance(value, str):
        return written(value)
    return written(literal(value)) if value[0] in "'\"" else str(literal(value))


def _data(job: Job, model: Wan | None) -> Settings:
    """A job's data settings. Sizes that are left out are the data's own, where it has any."""
    if job.data_path is None and not (model and model.has_vae):
        for key, usual in _SIZE.items():
            if getattr(job, key) not in (None, usual, 6 if "num" in key else 12):
                raise UserError(
                    f"{key}={getattr(job, key)}: the default data is 6 frames of 12x12. Give a "
                    "data_path, or leave the size out."
                )
        return {"dset": "moving_digits"}
    if job.data_path is None:
        logger.warning("The job has no data_path, so it trains on noise. That only shows its cost.")
    multiple, time_factor = (model.side_multiple, model.time_factor) if model else (1, 1)
    for key in ("height", "width"):
        check_side(key, getattr(job, key) or multiple, multiple)
    rendered = job.num_frames and latent_frames("num_frames", job.num_frames, time_factor)
    return {
        "dset": "videos" if job.data_path else "dummy",
        "datasource.train": job.data_path,
        "dataset.height": job.height,
        "dataset.width": job.width,
        "dataset.latent_frames": job.num_latent_t or rendered or _SIZE["num_latent_t"],
        "generate.frames": job.num_frames,
    }


def _full(job: Job, model: Wan | None) -> Settings:
    return {
        "solver": "flow",
        "continue_from": model and model.reference,
        **{"flow.times": "uniform", "flow.shift": 3.0, "flow.cond_dropout": 0.1},
        **{"sampler.steps": 50, "sampler.shift": 3.0, "sampler.guidance": 3.0},
        "optim.adam.betas": [0.9, 0.999],
        "optim.ema.use": False,
    }


def _lora(job: Job, model: Wan | None) -> Settings:
    return _full(job, model) | {
        "continue_from": model.reference if model else "auto",
        "lora.rank": job.lora_rank,
        "lora.alpha": 2 * job.lora_rank,
    }


def _vsa(job: Job, model: Wan | None) -> Settings:
    return _full(job, model) | {"vsa.sparsity": 0.8}


def _roles(job: Job, model: Wan | None) -> Settings:
    """Choose a job's teacher and student.

    `model_id` starts the student. If it is a student already, its teacher teaches again.
    """
    teacher = model and (model.teacher or model.reference)
    if job.real_score_model_path:
        teacher = describe("real_score_model_path", job.real_score_model_path).reference
    return {
        "teacher": teacher,
        "student": model.reference if model and model.reference != teacher else None,
    }


def _dmd(job: Job, model: Wan | None) -> Settings:
    roles, critic = _roles(job, model), model and (model.teacher or model.reference)
    if job.fake_score_model_path:
        critic = describe("fake_score_model_path", job.fake_score_model_path).reference
    elif model and model.teacher:
        critic = model.origin  # which has the student's size, as its teacher may not
    return {
        "solver": "dmd",
        **roles,
        "critic": None if critic == roles["teacher"] else critic,
        "dmd.steps": job.dmd_denoising_steps,
        "dmd.shift": 8.0,
        "dmd.interval": job.generator_update_interval,
        "dmd.guidance": job.real_score_guidance_scale,
        "dmd.critic_optim.lr": job.learning_rate,
        "dmd.critic_optim.adam.betas": [0.0, 0.999],
        "dmd.critic_optim.adam.weight_decay": 1e-4,
        "optim.adam.betas": [0.0, 0.999],
        "optim.ema.decay": 0.98,
        "vsa.sparsity": job.dmd_vsa_sparsity if job.dmd_use_vsa else None,
    }


def _ode_init(job: Job, model: Wan | None) -> Settings:
    return {
        "solver": "ode_init",
        **_roles(job, model),
        "ode_init.guidance": job.real_score_guidance_scale,
        "optim.ema.use": False,
        "generate.every": "null",
    }


def _self_forcing(job: Job, model: Wan | None) -> Settings:
    if job.dmd_use_vsa:
        raise UserError("dmd_use_vsa applies to dmd_t2v. A causal student is not sparse.")
    if model and not model.is_causal:
        logger.warning("model_id is not an ode_init run, which Self-Forcing learns best from.")
    settings = _dmd(job, model) | {
        "solver": "self_forcing",
        "dmd.shift": 5.0,
        "dmd.warp": True,
        "optim.ema.decay": 0.99,
        # An EMA counts the student's updates.
        "optim.ema.start": math.ceil(_SELF_FORCING_EMA_STEP / job.generator_update_interval),
    }
    return settings | {"student": model and model.reference}


_WORKLOADS = {
    "full_t2v": _full,
    "lora_t2v": _lora,
    "vsa_t2v": _vsa,
    "dmd_t2v": _dmd,
    "ode_init": _ode_init,
    "self_forcing_t2v": _self_forcing,
}
