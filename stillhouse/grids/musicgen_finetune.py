"""Which rate suits fine-tuning musicgen-small on $STILLHOUSE_AUDIO, in full and with LoRA?"""

from dora import Launcher

from stillhouse.grids import Grid
from stillhouse.grids._data import prepared


@Grid
def explorer(launcher: Launcher) -> None:
    launcher.slurm_(gpus=1)
    launcher.bind_(prepared("STILLHOUSE_AUDIO", "audio"), solver="musicgen", dset="audio")
    launcher.bind_(continue_from="//pretrained/facebook/musicgen-small")
    launcher.bind_({"evaluate.metrics.fad": True, "evaluate.metrics.text_consistency": True})
    for lr in (5e-6, 2e-5, 5e-5):
        launcher({"optim.lr": lr})
    for lr in (5e-5, 2e-4, 5e-4):
        launcher({"optim.lr": lr, "lora.rank": 16})
