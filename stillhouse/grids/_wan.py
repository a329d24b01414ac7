"""What the grids on the released Wan share."""

from dora import Launcher

from ..base.links import SIG
from ._data import prepared

_BATCH_SIZE = 64


def on_videos(launcher: Launcher, gpus: int) -> Launcher:
    """A launcher for the data in $STILLHOUSE_VIDEOS, with one clip for each GPU at a time."""
    settings = prepared("STILLHOUSE_VIDEOS", "videos") | {"optim.accumulate": _BATCH_SIZE // gpus}
    return launcher.slurm(gpus=gpus).bind(settings)


def started(launcher: Launcher, **overrides: str) -> str:
    """Add a run to the grid, and return a reference for which later runs wait."""
    launcher(overrides)
    return str(SIG + launcher._main.get_xp(launcher.bind(overrides)._argv).sig)
