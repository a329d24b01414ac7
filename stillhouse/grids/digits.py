"""Does a student equal its teacher on the digits? Three seeds, and a student of three steps."""

from dora import Launcher

from stillhouse.grids import Grid


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.slurm_(gpus=0, cpus_per_task=1, time=30)
    launcher.bind_(solver="dmd")
    for seed in range(3):
        launcher(seed=seed)
    launcher({"dmd.steps": [1000, 750, 500]})
