"""All six workloads on Wan 2.1 1.3B, and both distillations under the 14B teacher too."""

from dora import Launcher

from stillhouse.grids import Grid
from stillhouse.grids._wan import on_videos, started


@Grid
def explorer(launcher: Launcher) -> None:
    wan = on_videos(launcher, gpus=8).bind(model="wan/1.3b")
    wan(solver="flow")
    wan({"lora.rank": 32, "lora.alpha": 64, "optim.lr": 5e-5}, solver="flow")
    wan({"vsa.sparsity": 0.8, "vsa.ramp_by": 0.03}, solver="flow")
    wan(solver="dmd")
    wan({"vsa.sparsity": 0.8}, solver="dmd")
    wan(recipe="dmd_wan_14b_teacher")
    causal = started(wan, solver="ode_init")
    wan(solver="self_forcing", student=causal)
    wan(recipe="self_forcing_wan_14b_teacher", student=causal)
