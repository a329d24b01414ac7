"""A multi-band diffusion decoder for the tones' codec. Load the four runs as one list."""

from dora import Launcher

from stillhouse.grids import Grid


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.slurm_(gpus=0, cpus_per_task=1, time=30)
    launcher.bind_({"filter.n_bands": 4, "optim.epochs": 2}, solver="diffusion")
    for band, power in enumerate((0.0, 0.0, 0.4, 0.75)):  # the quiet upper bands are equalised
        launcher({"filter.idx_band": band, "processor.power_std": power})
