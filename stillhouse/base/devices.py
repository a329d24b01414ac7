"""Choosing a device by name, and noticing GPUs that were given but cannot be used."""

import os
import re

import torch

from .errors import UserError, unknown

GRID_GPUS = "STILLHOUSE_GRID_GPUS"  # how many GPUs a grid has given this job

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SLURM_IDS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")  # in these, 0 is a GPU
_SLURM_COUNTS = ("SLURM_GPUS_ON_NODE", "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK")


def pick_device(name: str | torch.device | None, local_rank: int = 0) -> torch.device:
    """Resolve a device's name.

    `auto` or None is this rank's CUDA device if there is one, else the CPU (on a Mac too). A
    process that was given GPUs never falls back to the CPU.
    """
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and (giver := _gpus_given_by()):
            raise UserError(
                f"This job was given a GPU by {giver}, but torch finds none: {why_no_gpu()}.\n"
                "To run on the CPU, set device=cpu (in a command with that flag, --device cpu)."
            )
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise unknown("device", str(name), ["auto", "cpu", "cuda", "cuda:N"])
    if kind == "cpu":
        return torch.device("cpu")
    number, visible = int(index or local_rank), torch.cuda.device_count()
    if visible and not index and os.environ.get("SLURM_LOCALID") == str(local_rank):
        number %= visible  # with --gpus-per-task, a task sees only its own, numbered from 0
    if number >= visible or not torch.cuda.is_available():
        seen = visible if torch.cuda.is_available() else f"0: {why_no_gpu()}"
        raise UserError(
            f"device={name} needs CUDA device {number}, but torch sees {seen}. Try device=cpu."
        )
    return torch.device("cuda", number)


def why_no_gpu() -> str:
    """The likely reason that torch finds no GPU."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a CPU build, so install one for CUDA"
    if _VISIBLE in os.environ and not _names_gpus(os.environ[_VISIBLE]):
        return f"{_VISIBLE}={os.environ[_VISIBLE]!r} hides them all"
    reason = "check the driver with nvidia-smi"
    try:
        torch.cuda.init()
    except RuntimeError as error:  # which tells a missing driver from an old one
        reason = str(error).strip().partition("\n")[0].partition(" Please ")[0].rstrip(".")
    return f"{reason} (torch {torch.__version__} is built for CUDA {torch.version.cuda})"


def _gpus_given_by() -> str | None:
    """Name what has given this process GPUs, if anything has."""
    env = os.environ
    if count := env.get(GRID_GPUS):  # a job inherits the other variables from its launcher
        return None if count == "0" else f"its grid or cluster.yaml (gpus={count})"
    for key in (*_SLURM_IDS, *_SLURM_COUNTS):
        value = env.get(key, "")
        if value and (key in _SLURM_IDS or not re.fullmatch(r"(.*:)?0+", value)):
            return f"SLURM ({key}={value})"
    return f"{_VISIBLE}={env[_VISIBLE]}" if _names_gpus(env.get(_VISIBLE, "")) else None


def _names_gpus(visible: str) -> bool:
    """Whether a value of CUDA_VISIBLE_DEVICES names a GPU. CUDA stops at an invalid entry."""
    return bool(re.match(r"\s*(\d|GPU-|MIG-)", visible))
