"""Single-file checkpoints of FLUX.1, SD3 and Sana, under the names of their own code."""

from collections import defaultdict

import pytest
import torch
from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES
from family_toys import stock_pipeline
from safetensors.torch import save_file
from support import assert_identical

import stillhouse
from stillhouse.cards import single_file
from stillhouse.cards.references import resolve
from stillhouse.models.weights import fill

ROWS = 7 * 3072  # of FLUX's widest tensor, whose size diffusers' converter takes for granted
# The names from which the converters count the blocks, and the tensors that they throw away.
COUNTED = {
    "sd3.5": ["joint_blocks.1.x_block.attn.ln_q.weight", "joint_blocks.0.x_block.attn2.qkv.bias"],
    "sana": ["blocks.1.scale_shift_table"],
    "flux_dev": [
        *("double_blocks.0.img_mod.lin.bias", "single_blocks.0.linear2.bias"),
        "guidance_in.in_layer.bias",
    ],
}


class Numbered(dict):
    """A checkpoint that has any tensor. Each row holds its tensor's number, and its own."""

    def __init__(self, names):
        super().__init__(dict.fromkeys(names))
        self.asked = []

    def __getitem__(self, name):
        return torch.zeros(1)

    def pop(self, name):
        self.asked.append(name)
        return torch.stack([torch.full((ROWS,), len(self.asked) - 1), torch.arange(ROWS)], dim=1)


def original(kind, denoiser_class, state):
    """Undo diffusers' converter, by watching where it puts each row."""
    numbered, parts = Numbered(COUNTED[kind]), defaultdict(dict)
    convert = SINGLE_FILE_LOADABLE_CLASSES[denoiser_class]["checkpoint_mapping_fn"]
    for name, rows in convert(numbered).items():
        (source, first), last = rows[0].tolist(), rows[-1, 1]
        swapped = first > last  # a scale and a shift
        tensor = state[name].roll(len(state[name]) // 2, 0) if swapped else state[name]
        parts[source][first] = tensor
    return {
        name: torch.cat([t for _, t in sorted(parts[i].items())] or [torch.zeros(1)])
        for i, name in enumerate(numbered.asked)
    }


@pytest.mark.parametrize(("kind", "prefix"), [("sd3.5", "model.diffusion_model."), ("sana", "")])
def test_an_original_file_gives_every_tensor(release, tmp_path, caplog, kind, prefix):
    network, path = stock_pipeline(release(kind)).transformer, tmp_path / "model.safetensors"
    state = {name: t + torch.randn_like(t) for name, t in network.state_dict().items()}
    renamed = original(kind, type(network).__name__, state)
    save_file({prefix + name: t for name, t in renamed.items()}, path)
    loaded = stillhouse.load(release(kind), transformer=path).model.state_dict()
    assert_identical(dict(loaded), state)
    assert path.name not in caplog.text  # no tensor is said to be left out


def test_an_original_file_fits_flux_at_its_released_width(release, tmp_path, monkeypatch):
    wide = {"num_attention_heads": 24, "attention_head_dim": 128, "axes_dims_rope": [16, 56, 56]}
    saved = resolve(stillhouse.create_model_card(release("flux_dev"), None, {"network": wide}))
    network = saved.empty()  # on the meta device, so only names and shapes are compared
    stored = original("flux_dev", "FluxTransformer2DModel", network.state_dict())
    assert stored["single_blocks.0.linear1.weight"].shape == (ROWS, 3072)
    monkeypatch.setattr(single_file, "read_loose_weights", lambda _: stored)
    (path := tmp_path / "flux1-dev.safetensors").touch()
    fill(network, single_file.with_transformer(saved, path).tensors())
