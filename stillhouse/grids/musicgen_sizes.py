"""MusicGen from scratch on $STILLHOUSE_AUDIO, at its published sizes, with and without melodies."""

from dora import Launcher

from stillhouse.grids import Grid
from stillhouse.grids._data import prepared

_SHARDED = {"fsdp.use": True, "optim.optimizer": "adamw", "optim.lr": 1e-4}


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.bind_(prepared("STILLHOUSE_AUDIO", "audio"), solver="musicgen", dset="audio")
    launcher.slurm(gpus=32)(model="lm/small")
    launcher.slurm(gpus=96)(_SHARDED, model="lm/large")
    medium = launcher.slurm(gpus=64).bind(_SHARDED, model="lm/medium")
    medium()
    dropouts = {"classifier_free_guidance.training_dropout": 0.2, "dataset.train.word_dropout": 0.2}
    medium({"model.melody": True}, dropouts)
