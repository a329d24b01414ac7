"""Which few-step method is best on the digits, under one teacher and at one cost? Three seeds."""

from dora import Launcher

from stillhouse.grids import Grid

EPOCHS = 6
# Each method with its updates in an epoch, which all take the FLOPs of the default DMD2 run's.
METHODS: list[tuple[dict[str, str], int]] = [
    ({"solver": "dmd"}, 400),
    ({"solver": "dmd", "recipe": "dmd_digits_gan"}, 212),
    ({"solver": "dmd", "dmd.divergence": "jensen_shannon"}, 258),
    ({"solver": "ladd"}, 317),
    ({"solver": "consistency"}, 640),
    ({"solver": "scm"}, 533),
    ({"solver": "rcm"}, 213),
    ({"solver": "meanflow"}, 532),
]


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.slurm_(gpus=0, cpus_per_task=1, time=30)
    launcher.bind_({"dataset.batch_size": 64, "optim.epochs": EPOCHS})
    for method, updates in METHODS:
        for seed in range(3):
            launcher(method, {"optim.updates_per_epoch": updates}, seed=seed)
