"""Our side of most benchmarks: a solver as `dora run` builds it."""

import functools
import itertools
import tempfile
from pathlib import Path

import torch

import stillhouse
from stillhouse.base.rng import Rng
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.models import empty_model
from stillhouse.models.weights import write_weights

_SCRATCH = tempfile.TemporaryDirectory()
SCRATCH = Path(_SCRATCH.name)


def built(argv, device):
    """Compose a config and build its training setup, under bfloat16 autocast on a GPU."""
    cfg = compose([*argv, "recipe=none", f"autocast={device.type == 'cuda'}"]).cfg
    return cfg, assemble(cfg, World(device), "benchmark")


def steps_of(parts, device):
    for step in itertools.count(1):
        yield parts.solver.step(parts.data, Rng(0, "train", step, device=device))


def training(argv, device):
    yield from steps_of(built(argv, device)[1], device)


def autocast(device):
    return torch.autocast(device.type, torch.bfloat16, device.type == "cuda", cache_enabled=False)


@functools.cache
def random_wan(heads=4, head_width=32, depth=4, ffn=512, size=(4, 16, 16), text=(16, 64)):
    """The card of a Wan with random weights. `text` is its length and width."""
    network = {"num_attention_heads": heads, "attention_head_dim": head_width}
    network |= {"num_layers": depth, "ffn_dim": ffn, "text_dim": text[1], "freq_dim": 64}
    config = {"network": network, "size": list(size), "text_length": text[0]}
    folder, generator = Path(tempfile.mkdtemp(dir=SCRATCH)), torch.Generator().manual_seed(0)
    weights = (
        (name, 0.05 * torch.randn(like.shape, generator=generator) + ("norm" in name))
        for name, like in empty_model("wan", config).state_dict().items()
    )
    write_weights(weights, folder / "model.safetensors")
    card = stillhouse.create_model_card(folder / "model.safetensors", "wan", config)
    return stillhouse.save_model_card(card, folder)
