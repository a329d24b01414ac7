"""The keys of a job, read as forms and files give them: numbers as text, blanks for defaults."""

import dataclasses
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..base.errors import UserError, unknown
from ..base.schema import Count, Decay, NonNegative, Positive, parse
from ..sampling.samplers import check_descending

logger = logging.getLogger(__name__)

Workload = Literal["full_t2v", "lora_t2v", "vsa_t2v", "dmd_t2v", "ode_init", "self_forcing_t2v"]
PATHS = (
    *("model_id", "data_path", "validation_dataset_file"),
    *("real_score_model_path", "fake_score_model_path"),
)
_ALIASES = {"num_height": "height", "num_width": "width"}
_DMD = ("dmd_t2v", "self_forcing_t2v")
_ONLY_FOR = {
    "lora_rank": ("lora_t2v",),
    **dict.fromkeys(["dmd_denoising_steps", "generator_update_interval"], _DMD),
    **dict.fromkeys(["fake_score_model_path", "dmd_use_vsa"], _DMD),
    **dict.fromkeys(["real_score_guidance_scale", "real_score_model_path"], (*_DMD, "ode_init")),
    "dmd_vsa_sparsity": ("dmd_t2v",),
}
_EMPTY: tuple[Any, ...] = (None, "", "null", {})
_TRUTHS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)


@dataclass(frozen=True)
class Job:
    workload_type: Workload = "full_t2v"
    model_id: str | None = None
    data_path: str | None = None
    validation_dataset_file: str | None = None
    num_gpus: Count = 1
    train_batch_size: Count = 1  # for each GPU and micro-batch
    learning_rate: Positive = 5e-5
    max_train_steps: Count = 1000
    num_latent_t: Count | None = None
    num_frames: Count | None = None
    height: Count | None = None
    width: Count | None = None
    lora_rank: Count = 32
    dmd_denoising_steps: tuple[float, ...] = (1000, 757, 522)
    generator_update_interval: Count = 5
    real_score_guidance_scale: NonNegative = 3.5
    real_score_model_path: str | None = None
    fake_score_model_path: str | None = None
    dmd_use_vsa: bool = False
    dmd_vsa_sparsity: Decay = 0.8
    overrides: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_descending("dmd_denoising_steps", self.dmd_denoising_steps, top=1000)


def read_job(description: Mapping[str, Any]) -> Job:
    if not isinstance(description, Mapping):
        raise UserError(f"A job is a section of keys, not {description!r:.60}.")
    names, values = [field.name for field in dataclasses.fields(Job)], dict[str, Any]()
    for given, value in description.items():
        if (key := _ALIASES.get(given, given)) not in names:
            raise unknown("job key", given, [*names, *_ALIASES])
        value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's
        value = value.strip() if isinstance(value, str) else value
        if value in _EMPTY or (value := _converted(key, value)) == []:
            continue
        if key in values and values[key] != value:
            raise UserError(f"{key} and num_{key} differ. Keep one.")
        values[key] = value
    if values.get("workload_type", Job.workload_type) not in get_args(Workload):
        raise unknown("workload_type", values["workload_type"], get_args(Workload))
    job = parse(Job, values)
    for key in _ONLY_FOR:
        if key not in applying(job) and getattr(job, key) != getattr(Job, key):
            logger.warning("%s has no effect on workload_type=%s.", key, job.workload_type)
    if job.dmd_vsa_sparsity != Job.dmd_vsa_sparsity and not job.dmd_use_vsa:
        logger.warning("dmd_vsa_sparsity has no effect without dmd_use_vsa.")
    return job


def applying(job: Job) -> set[str]:
    """The workload-specific keys that apply to this job."""
    return {key for key, workloads in _ONLY_FOR.items() if job.workload_type in workloads}


def _converted(key: str, value: Any) -> Any:
    """Convert a job's value to its key's type, or else leave it for the schema to report."""
    if key in PATHS or key == "workload_type":
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if key == "dmd_use_vsa":
        return _TRUTHS.get(str(value).lower(), value)
    if key == "overrides":
        value = value.splitlines() if isinstance(value, str) else value
        return [item for item in value if str(item).strip()] if _is_list(value) else value
    if key == "dmd_denoising_steps":
        if not _is_list(value):
            value = re.findall(r"[^\s,\[\]]+", str(value))
        return [_number(item) for item in value]
    return _number(value)


def _is_list(value: Any) -> bool:
    return hasattr(value, "__getitem__") and not isinstance(value, str | Mapping)


def _number(value: Any) -> Any:
    with suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, bool):
            return int(number) if (number := float(value)).is_integer() else number
    return value
