"""`stillhouse grid NAME --local`: a grid's runs as processes on this computer."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from dora import XP
from dora.conf import ShepConfig
from dora.grid import RunGridArgs, monitor

from ..base.devices import GRID_GPUS
from ..base.layout import DONE
from ..config.compose import compose
from ..engine.display import logging_to
from .catalog import grid_folder
from .children import POLL_S, Child, start_run, supervising
from .main import Main
from .processes import cores
from .reconcile import check_finished
from .stages import explored
from .sweeps import find_explorer

_LOG = "local.log"
_TAIL_LINES = 8


@dataclass
class LocalJob:
    """Stands in for Dora's `Sheep` in the grid's table."""

    xp: XP
    gpus: int  # asked for
    needs: set[str]  # signatures
    status: str | None = None
    child: Child | None = None
    devices: tuple[str, ...] = ()
    current_job_id: None = None

    def state(self) -> str | None:
        return self.status

    def is_done(self) -> bool:
        return self.status != "RUNNING"

    @property
    def log(self) -> Path:
        return Path(self.xp.folder / _LOG)


def run_locally(name: str, parallel: int | None) -> int:
    """Run a grid here, parents first, skipping finished runs. Returns the exit status."""
    main, explorer = Main(), find_explorer(name)
    herd, needs = explored(main, explorer)
    jobs = {
        sig: LocalJob(sheep.xp, herd.slurm_configs[sig].gpus, needs[sig])
        for sig, sheep in herd.sheeps.items()
    }
    with logging_to(None):
        for sig, job in jobs.items():
            if (job.xp.folder / DONE).exists():
                check_finished(compose(job.xp.argv), job.xp.folder)
                job.status = "COMPLETED"
                _say(f"{sig} has finished already")
    _link(name, jobs)
    stopped_by = _work_through(main, jobs, parallel)
    if jobs:
        monitor(RunGridArgs(), main, explorer, list(jobs.values()), print)
    if stopped_by:
        _say("Stopped. The same command resumes.")
        return 128 + stopped_by
    return int(any(job.status != "COMPLETED" for job in jobs.values()))


def _link(name: str, jobs: dict[str, LocalJob]) -> None:
    """Link the grid's runs as `dora grid` does, which needs its own jobs' links to cancel them."""
    (folder := grid_folder(name)).mkdir(parents=True, exist_ok=True)
    for link in folder.iterdir():
        submitted = (link / ShepConfig.job_file).exists()
        if link.is_symlink() and link.name not in jobs and not submitted:
            link.unlink()
    for sig in jobs:
        with suppress(FileExistsError):
            (folder / sig).symlink_to(Path("../../xps", sig))


def _work_through(main: Main, jobs: dict[str, LocalJob], parallel: int | None) -> int | None:
    devices = visible_gpus()
    slots = parallel or len(devices) or cores()
    with supervising() as (children, received):
        while True:
            for job in jobs.values():
                if job.status == "RUNNING" and job.child and job.child.poll() is not None:
                    _finish(job, stopping=bool(received))
            running = [job for job in jobs.values() if job.status == "RUNNING"]
            done = {sig for sig, job in jobs.items() if job.status == "COMPLETED"}
            ready = [job for job in jobs.values() if job.status is None and job.needs <= done]
            if not running and (received or not ready):
                return received[0] if received else None
            for job in ready[: 0 if received else slots - len(running)]:
                taken = [device for other in running for device in other.devices]
                share = gpu_share(job.gpus, devices, taken, slots)
                if share is not None:
                    job.devices = share
                    children.append(_start(main, job, max(cores() // slots, 1)))
                    running.append(job)
            time.sleep(POLL_S)


def visible_gpus() -> list[str]:
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(i) for i in range(count)]


def gpu_share(
    wanted: int, devices: list[str], taken: list[str], slots: int
) -> tuple[str, ...] | None:
    """The least busy GPUs, or None to wait. Jobs double up only if `slots` outnumber the GPUs."""
    chosen = sorted(devices, key=taken.count)[:wanted]
    if any(taken.count(device) * len(devices) >= slots for device in chosen):
        return None
    return tuple(chosen)


def _start(main: Main, job: LocalJob, threads: int) -> Child:
    main.init_xp(job.xp)
    ranks = max(len(job.devices), 1)
    env = {
        # A fixed share, so that a run's numbers do not depend on what ran beside it.
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(threads // ranks, 1))),
    }
    if job.devices or not job.gpus:
        env |= {"CUDA_VISIBLE_DEVICES": ",".join(job.devices), GRID_GPUS: str(len(job.devices))}
    else:  # it inherits our variables, and so stops if we were given GPUs
        _say(f"{job.xp.sig} asks for {job.gpus} GPU(s), and torch finds none here")
    job.child = start_run([*(["-d"] if ranks > 1 else []), "--", *job.xp.argv], env, job.log)
    job.status = "RUNNING"
    _say(f"{job.xp.sig} started: {main.get_name(job.xp)} (log: {job.log})")
    return job.child


def _finish(job: LocalJob, stopping: bool) -> None:
    assert job.child
    if job.child.returncode == 0:
        job.status = "COMPLETED"
    else:
        job.status = "CANCELLED" if stopping else "FAILED"
    _say(f"{job.xp.sig} {job.status.lower()}")
    if job.status == "FAILED":
        for line in job.log.read_text("utf-8", "replace").splitlines()[-_TAIL_LINES:]:
            _say(f"    {line}")


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
