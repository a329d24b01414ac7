"""Every place where Dora's behaviour is replaced from outside. It offers no hooks for these."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dora.grid
import dora.launch
import dora.run
import submitit
from dora.main import DecoratedMain
from dora.shep import Shepherd
from dora.utils import reliable_rmtree
from submitit.core.utils import FailedJobError

from ..base.errors import UserError
from ..builders.layout import fitted
from ..config.compose import compose
from . import cluster
from .children import start_ranks
from .lock import RunLock
from .processes import describe
from .sweeps import find_explorer

_CANCELLED_JOB_S = 60  # one that Dora has just cancelled saves before it goes

_check_job_and_clear = dora.run.check_job_and_clear
_submit = Shepherd._submit


def install() -> None:
    sys.excepthook = _without_traceback  # Dora composes the config outside any code of ours
    dora.run.start_ddp_workers = start_ranks
    dora.run.check_job_and_clear = _clear_unless_running
    # Dora's looks in the package alone, and exits with 0 for a misspelt name.
    dora.grid._get_explore = _explorer
    dora.grid.reliable_rmtree = dora.launch.reliable_rmtree = _remove_unless_running
    Shepherd._get_submitit_executor = _executor
    Shepherd._submit = _submit_or_explain


def _without_traceback(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    print(describe(error), file=sys.stderr)


def _explorer(args: Any, main: DecoratedMain) -> dora.Explorer:
    explorer = find_explorer(args.grid)
    explorer.clearing = args.clear
    return explorer


def _remove_unless_running(folder: Path) -> None:
    lock, patience = RunLock(folder), time.monotonic() + _CANCELLED_JOB_S
    while not lock.try_acquire():
        if time.monotonic() > patience:
            raise lock.refusal()
        time.sleep(1)
    try:
        reliable_rmtree(folder)
    finally:
        lock.release()


def _clear_unless_running(argv: Sequence[str], main: DecoratedMain, clear: bool = False) -> None:
    """Dora's `--clear`, but refusing to delete a folder that a process is writing."""
    lock = RunLock(main.get_xp(argv).folder)
    if clear and not lock.try_acquire():
        raise lock.refusal()
    try:
        _check_job_and_clear(argv, main, clear)
    finally:
        lock.release()


def _executor(
    self: Shepherd, name: str, folder: Path, slurm: cluster.Cluster
) -> submitit.SlurmExecutor:
    """Build our SLURM executor: Dora's assumes eight GPUs a node, and takes no extra arguments."""
    return cluster.executor(name, folder, slurm)


def _submit_or_explain(self: Shepherd, jobs: Any) -> None:
    for sheep in jobs.sheeps:  # now, and not after hours in the queue
        fitted(compose(sheep.xp.argv), max(jobs.slurm_config.gpus, 1))
    try:
        _submit(self, jobs)
    except FailedJobError as error:
        raise UserError(
            f"SLURM refused the job: {str(error).strip()}\nCheck $STILLHOUSE_HOME/cluster.yaml."
        ) from None
