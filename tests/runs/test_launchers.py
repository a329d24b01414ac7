"""A run ends with the process that launched it, and saves first."""

import os
import signal

import pytest
from commands import DORA, STILLHOUSE, wait_until
from support import folder_of, logged

from stillhouse.base.layout import saved_steps
from stillhouse.launch.lock import RunLock

ENDLESS = ["dset=debug", "device=cpu", "optim.updates_per_epoch=1000000", "logging.every=1"]


@pytest.mark.parametrize(
    "command",
    [
        [*STILLHOUSE, "grid", "mine", "--local"],
        pytest.param([*DORA, "run", "-d", "--ddp_workers", 2, *ENDLESS], marks=pytest.mark.slow),
    ],
    ids=["grid", "ranks"],
)
def test_a_killed_launchers_run_saves_and_stops(command, start, home):
    (home / "grids" / "mine.py").write_text(
        f"from stillhouse.grids import Grid\nexplorer = Grid(lambda launch: launch({ENDLESS}))\n"
    )
    run, launcher = folder_of(*ENDLESS), start(*command)
    launcher.until(lambda: logged(run))
    os.kill(launcher.pid, signal.SIGKILL)
    wait_until((lock := RunLock(run)).try_acquire, patience_s=60)
    lock.release()
    assert saved_steps(run) == [logged(run)[-1]["step"]]
