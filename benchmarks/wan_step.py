"""Time and memory of each video recipe's step on a GPU, at a published size, on random weights."""

import argparse
import gc
import tempfile
from pathlib import Path

import torch

import stillhouse
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.models import empty_model
from stillhouse.models.family import FAMILIES, DataSpec
from stillhouse.models.weights import write_weights

from .comparison import advance
from .measuring import seconds
from .solvers import steps_of

CASES = {
    "full": ["solver=flow", "continue_from={}"],
    "lora": ["solver=flow", "continue_from={}", "lora.rank=32"],
    "vsa": ["solver=flow", "continue_from={}", "vsa.sparsity=0.8"],
    "dmd": ["solver=dmd", "teacher={}"],
    "self_forcing": ["solver=self_forcing", "teacher={}", "student=null"],
}
ONE_CLIP = ["dset=dummy", "dataset.batch_size=1", "optim.accumulate=1", "dataset.num_workers=0"]


def random_model(name: str, size: list[int], folder: Path) -> Path:
    data = DataSpec((16, *size), text_width=4096)
    config = FAMILIES["wan"].configure(compose([f"model={name}"]).cfg.model, data)
    shapes = {key: value.shape for key, value in empty_model("wan", config).state_dict().items()}
    weights = (
        (k, 0.02 * torch.randn(s, device="cuda").bfloat16().cpu()) for k, s in shapes.items()
    )
    write_weights(weights, folder / "model.safetensors")
    card = stillhouse.create_model_card(folder / "model.safetensors", "wan", config)
    return stillhouse.save_model_card(card, folder)


def measure(argv: list[str], steps: int) -> str:
    device = torch.device("cuda", 0)
    parts = assemble(compose(argv).cfg, World(device), "benchmark")
    torch.cuda.reset_peak_memory_stats()
    loop = steps_of(parts, device)
    next(loop)
    step_s = seconds(lambda: advance(loop, steps), device) / steps
    loss, peak_gb = float(next(loop)["loss"]), torch.cuda.max_memory_allocated() / 1e9
    return f"{step_s:.2f} s a step, {peak_gb:.1f} GB, last loss {loss:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="wan/1.3b")
    parser.add_argument("--size", type=int, nargs=3, default=(21, 60, 104), help="of the latents")
    parser.add_argument("--steps", type=int, default=5, help="timed, after one that is not")
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), options.model, options.size)
    with tempfile.TemporaryDirectory() as scratch:
        card = random_model(options.model, options.size, Path(scratch))
        for name in options.cases:
            argv = [f"model={options.model}", *(text.format(card) for text in CASES[name])]
            argv += [*ONE_CLIP, "negative_prompt=null", *options.overrides]
            print(f"{name}: {measure(argv, options.steps)}", flush=True)
            gc.collect()


if __name__ == "__main__":
    main()
