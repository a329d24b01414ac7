"""Does this cluster work? Four tiny DMD2 runs that share one teacher and need no GPU."""

from dora import Launcher

from stillhouse.grids import Grid


@Grid.at_once
def explorer(launcher: Launcher) -> None:
    launcher.slurm_(gpus=0, cpus_per_task=1, time=15)
    launcher.bind_(solver="dmd", dset="debug")
    for steps in ([1000], [1000, 500]):
        for seed in (0, 1):
            launcher({"dmd.steps": steps}, seed=seed)
