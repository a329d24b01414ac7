"""What do the student's steps, the update interval and the GAN term each do, on the digits?"""

from dora import Launcher

from stillhouse.grids import Grid


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.slurm_(gpus=0, cpus_per_task=1, time=30)
    launcher.bind_(solver="dmd")
    launcher()
    launcher({"dmd.steps": [1000, 750, 500]})
    for steps in ([1000, 500], [1000, 750, 500]):
        launcher({"dmd.steps": steps, "dmd.last_step_only": False})
    for interval in (2, 5):
        launcher({"dmd.interval": interval})
    for critic_weight in (0.01, 1.0):
        launcher({"dmd.gan.weight": 0.3, "dmd.gan.critic_weight": critic_weight})
