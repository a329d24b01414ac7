"""All six workloads on Wan 2.1 14B."""

from dora import Launcher

from stillhouse.grids import Grid
from stillhouse.grids._wan import on_videos, started


@Grid
def explorer(launcher: Launcher) -> None:
    wan = on_videos(launcher, gpus=64).bind(model="wan/14b")
    wan(solver="flow")
    wan({"lora.rank": 32, "lora.alpha": 64, "optim.lr": 5e-5}, solver="flow")
    wan({"vsa.sparsity": 0.9, "vsa.ramp_by": 0.03}, solver="flow")
    wan(solver="dmd")
    wan(solver="self_forcing", student=started(wan, solver="ode_init"))
