"""What the grids on the released Wan share."""

import os

from dora import Launcher

from ..base.errors import UserError
from ..base.links import SIG

_BATCH_SIZE = 64


def on_videos(launcher: Launcher, gpus: int) -> Launcher:
    """With one clip for each GPU at a time. The data is named by $STILLHOUSE_VIDEOS."""
    if not (data := os.environ.get("STILLHOUSE_VIDEOS")):
        raise UserError("Set STILLHOUSE_VIDEOS to a folder from `stillhouse prepare videos`.")
    settings = {"datasource.train": data, "optim.accumulate": _BATCH_SIZE // gpus}
    return launcher.slurm(gpus=gpus).bind(settings)


def started(launcher: Launcher, **overrides: str) -> str:
    """Add a run to the grid, and return a reference for which later runs wait."""
    launcher(overrides)
    return str(SIG + launcher._main.get_xp(launcher.bind(overrides)._argv).sig)
