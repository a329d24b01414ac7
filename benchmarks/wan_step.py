"""Time and memory of each video recipe's update at a published size, on random weights."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

import stillhouse
from stillhouse.base.devices import pick_device
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.models import empty_model
from stillhouse.models.family import FAMILIES, DataSpec
from stillhouse.models.weights import write_weights
from stillhouse.planning.forecast import Forecast

from .comparison import advance
from .measuring import peak_bytes, product_peak, seconds
from .solvers import steps_of

CASES = {
    "full": ["solver=flow", "continue_from={}"],
    "lora": ["solver=flow", "continue_from={}", "lora.rank=32"],
    "vsa": ["solver=flow", "continue_from={}", "vsa.sparsity=0.8"],
    "dmd": ["solver=dmd", "teacher={}", "dmd.rollout=data_latent"],
    "self_forcing": ["solver=self_forcing", "teacher={}", "student=null"],
}
ONE_CLIP = ["dset=dummy", "dataset.batch_size=1", "optim.accumulate=1", "dataset.num_workers=0"]
QUICKEST = ("compile=true", "kernels.attention=cudnn", "device_noise=true")
MODEL, SIZE = "wan/1.3b", (21, 60, 104)  # the latents of 81 frames of 480x832
WARM_UP = 2  # DMD2's two kinds of update, which compile all its passes
TIMED = 5  # of which one trains DMD2's student


@dataclass(frozen=True)
class Measured:
    update_s: float
    flops: float  # of an update, by the plan, with recomputation
    peak_bytes: float
    planned_bytes: float
    best_flops_per_s: float
    loss: float

    def __str__(self):
        rate = self.flops / self.update_s
        return (
            f"{self.update_s:.2f} s an update; peak {self.peak_bytes / 1e9:.1f} GB, and the plan "
            f"says {self.planned_bytes / 1e9:.1f}; {rate / 1e12:.3g} TFLOP/s, "
            f"{rate / self.best_flops_per_s:.0%} of the matrix-product peak; loss {self.loss:.3f}"
        )


def random_model(argv, size, device, folder):
    """Write random weights of the model that `argv` describes, and return their card."""
    data = DataSpec((16, *size), text_width=4096)
    config = FAMILIES["wan"].configure(compose(argv).cfg.model, data)
    weights = (
        (name, (0.02 * torch.randn(like.shape, device=device) + ("norm" in name)).bfloat16().cpu())
        for name, like in empty_model("wan", config).state_dict().items()
    )
    write_weights(weights, folder / "model.safetensors")
    card = stillhouse.create_model_card(folder / "model.safetensors", "wan", config)
    return stillhouse.save_model_card(card, folder)


def measure(argv, device, peak):
    run, timed = compose(argv), []

    def train():
        loop = steps_of(assemble(run.cfg, World(device), "benchmark"), device)
        advance(loop, WARM_UP)
        timed.append(seconds(lambda: timed.extend(next(loop) for _ in range(TIMED)), device))

    memory, plan = peak_bytes(train, device), Forecast(run, gpus=1)
    *_, last, took_s = timed
    return Measured(took_s / TIMED, plan.flops, memory, plan.memory.peak, peak, float(last["loss"]))


def measure_cases(names, device, peak, model=MODEL, size=SIZE, overrides=()):
    """Yield the measurements of each case's published recipe, on one clip."""
    architecture = [f"model={model}", *(each for each in overrides if each.startswith("model."))]
    others = [each for each in overrides if each not in architecture]
    with tempfile.TemporaryDirectory() as scratch:
        card = random_model(architecture, size, device, Path(scratch))
        for name in names:
            argv = [*architecture, *(text.format(card) for text in CASES[name]), *ONE_CLIP]
            yield measure([*argv, "negative_prompt=null", *others], device, peak)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=pick_device, default="cuda")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--size", type=int, nargs=3, default=SIZE, help="of the latents")
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_args()
    peak = product_peak(given.device)
    print(f"{given.model} at {given.size}: products peak at {peak / 1e12:.3g} TFLOP/s")
    each = measure_cases(given.cases, given.device, peak, given.model, given.size, given.overrides)
    for name, measured in zip(given.cases, each, strict=True):
        print(f"{name}: {measured}", flush=True)


if __name__ == "__main__":
    main()
