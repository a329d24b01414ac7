"""SLURM: the user's cluster settings, the job that they describe, and its end."""

import logging
import math
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import submitit
from dora.conf import SlurmConfig
from submitit.core.utils import UncompletedJobError

from ..base import files, reading
from ..base.devices import GRID_GPUS
from ..base.errors import UserError
from ..base.schema import Count, Natural, Positive, parse
from ..engine.interrupts import Stopped
from ..engine.world import World
from .processes import exit_on_failure
from .snapshot import snapshot

logger = logging.getLogger(__name__)

_REQUEUE_WAIT_S = 90


@dataclass(frozen=True)
class ClusterFile:
    """The settings in `$STILLHOUSE_HOME/cluster.yaml`. None leaves a setting to the site."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gpus: Natural = 1  # for each job, unless the grid says; 0 runs one process on CPUs
    gpus_per_node: Count = 8
    cpus_per_gpu: Count | None = None
    mem_per_gpu: Positive | None = None  # GB
    time: Count | None = None  # minutes
    signal_delay_s: Count = 90  # how long before the limit SLURM warns the job
    max_num_timeout: Natural = 20  # requeues
    setup: tuple[str, ...] = ()  # shell commands
    sbatch_args: dict[str, str | int | bool | None] = field(default_factory=dict)
    srun_args: tuple[str, ...] = ()


@dataclass
class Cluster(SlurmConfig):  # type: ignore[misc]
    """Dora's settings and ours, all of which a grid can change with `launcher.slurm()`."""

    gpus_per_node: int = 8
    signal_delay_s: int = 90
    sbatch_args: dict[str, Any] = field(default_factory=dict)


def read_cluster() -> Cluster:
    home, settings = files.home_dir(), ClusterFile()
    names = ("cluster.yaml", "cluster.yml")
    for path in sorted(p for p in (home.iterdir() if home else ()) if p.name.lower() in names)[:1]:
        data = reading.read_yaml(path)
        try:
            settings = parse(ClusterFile, {} if data is None else data)
        except UserError as error:
            raise UserError(f"In {path}:\n{error}") from None
    return Cluster(**asdict(settings))


def sbatch_settings(slurm: Cluster) -> dict[str, Any]:
    """Submitit's parameters for one job: a task for each GPU, or one task on CPUs."""
    if slurm.one_task_per_node:
        raise UserError("one_task_per_node is not supported: Stillhouse runs one task per GPU.")
    tasks = min(max(slurm.gpus, 1), slurm.gpus_per_node)
    nodes, spare = divmod(max(slurm.gpus, 1), tasks)
    if spare:
        raise UserError(
            f"gpus={slurm.gpus} does not fill whole nodes of gpus_per_node={slurm.gpus_per_node}."
        )
    if slurm.time and slurm.signal_delay_s >= 60 * slurm.time:
        raise UserError(
            f"signal_delay_s={slurm.signal_delay_s} leaves nothing of time={slurm.time} minutes."
        )
    settings = {
        "nodes": nodes,
        "ntasks_per_node": tasks,
        "gres": f"gpu:{tasks}" if slurm.gpus else None,
        "cpus_per_task": slurm.cpus_per_task or slurm.cpus_per_gpu,
        "mem": f"{math.ceil(slurm.mem_per_gpu * tasks * 1024)}MB" if slurm.mem_per_gpu else None,
        "nodelist": ",".join(slurm.nodelist or ()),
        "wckey": None,
    }
    for key in ("partition", "account", "qos", "constraint", "comment", "exclude", "time"):
        settings[key] = getattr(slurm, key)
    extra = {}
    for name, value in slurm.sbatch_args.items():  # null or false takes one of ours away
        key = name.lstrip("-").replace("-", "_")
        if key in settings:
            settings[key] = value
        elif value is not None and value is not False:
            extra[key] = value
    return {key: None if v is False or v == "" else v for key, v in settings.items()} | {
        "additional_parameters": extra,
        "signal_delay_s": slurm.signal_delay_s,
        "array_parallelism": slurm.array_parallelism,
        "srun_args": list(slurm.srun_args),
    }


def executor(name: str, folder: Path, slurm: Cluster) -> submitit.SlurmExecutor:
    """An executor whose jobs start in the submitting folder, on a snapshot of the code."""
    code = snapshot()
    exports = {"STILLHOUSE_DIR": files.outputs_dir(), "STILLHOUSE_HOME": code / "home"}
    setup = [
        *slurm.setup,
        *(f"export {key}={shlex.quote(str(value))}" for key, value in exports.items()),
        f"export {GRID_GPUS}={slurm.gpus}",
        f"export PYTHONPATH={shlex.quote(str(code))}${{PYTHONPATH:+:$PYTHONPATH}}",
        "export PYTHONSAFEPATH=1",  # or a checkout in the working folder would come first
        "export SLURM_KILL_BAD_EXIT=1",
        # From 22.05 on, srun does not take this from sbatch.
        '[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK',
    ]
    try:
        result = submitit.SlurmExecutor(folder, slurm.max_num_timeout, python=slurm.python)
    except RuntimeError:
        raise UserError(
            "Found no SLURM here (no srun). `stillhouse grid NAME --local` runs a grid without it."
        ) from None
    result.update_parameters(
        job_name=name, stderr_to_stdout=True, setup=setup, **sbatch_settings(slurm)
    )
    return result


def time_left_s() -> float:
    """Seconds until this job's time limit; infinite outside SLURM."""
    job = os.environ.get("SLURM_JOB_ID")
    if not job:
        return math.inf
    if end := os.environ.get("SLURM_JOB_END_TIME"):  # from SLURM 23.02 on
        return float(end) - time.time()
    command = ["squeue", "--noheader", "--array", "--jobs", job, "--format", "%A %L"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("Cannot ask SLURM for the time limit, so relying on its signal: %s", error)
        return math.inf
    pattern = rf"^{re.escape(job)} (?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)$"
    if not (match := re.search(pattern, answer.stdout, re.MULTILINE)):
        return math.inf  # UNLIMITED
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def leave(stop: Stopped, handlers: Mapping[signal.Signals, Any], world: World) -> NoReturn:
    """End a run that has saved. TERM alone never requeues, since `scancel` sends it too."""
    world.gather(None)
    _exit(stop, handlers, world)


def leave_alone(handlers: Mapping[signal.Signals, Any], world: World) -> NoReturn:
    """Requeue from a thread of rank 0, while the others are busy. The launcher ends them."""
    status = 1
    try:
        with exit_on_failure():
            _exit(Stopped(signal.SIGUSR2, requeue=True), handlers, world)
    except SystemExit as error:
        status = int(error.code or 0)
    finally:
        os._exit(status)


def _exit(stop: Stopped, handlers: Mapping[signal.Signals, Any], world: World) -> NoReturn:
    submitits = handlers[signal.SIGUSR2]
    if stop.requeue and callable(submitits):
        if not world.is_main:
            time.sleep(_REQUEUE_WAIT_S)  # leaving first would have srun kill rank 0 too early
        job = submitits.__self__._delayed
        if not isinstance(job._timeout_min, int):  # the site's limit, or one in sbatch_args
            job._timeout_min = 0  # which it would crash on; every requeue then counts as a timeout
        try:
            submitits(signal.SIGUSR2, None)
        except UncompletedJobError as error:
            raise UserError(f"{error} Raise max_num_timeout, or pass --retry.") from None
    raise SystemExit(128 + stop.number)
