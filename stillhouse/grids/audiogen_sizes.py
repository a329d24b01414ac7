"""AudioGen from scratch on $STILLHOUSE_AUDIO, at its two sizes."""

from dora import Launcher

from stillhouse.grids import Grid
from stillhouse.grids._data import prepared


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.bind_(prepared("STILLHOUSE_AUDIO", "audio"), solver="audiogen", dset="audio")
    launcher.slurm(gpus=32)(model="lm/small")
    launcher.slurm(gpus=64)({"fsdp.use": True}, model="lm/medium")
