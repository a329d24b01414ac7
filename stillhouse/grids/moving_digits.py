"""Does the whole video chain learn? A teacher, DMD2, and ODE initialisation, then Self-Forcing."""

from dora import Launcher

from stillhouse.grids import Grid


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.slurm_(gpus=0, cpus_per_task=1, time=40)
    launcher.bind_(dset="moving_digits")
    launcher(solver="dmd")
    launcher(solver="self_forcing")
