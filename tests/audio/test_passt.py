"""PaSST from a weights file, against transformers' AST, which is the same network."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from transformers import audio_utils

from stillhouse.base.errors import UserError
from stillhouse.builders import get_kldiv
from stillhouse.metrics.passt import RATE, log_mel

WIDTH, ROWS, COLUMNS = 128, 12, 9  # of the patches of one second


def tiny_passt():
    shapes = {
        **dict.fromkeys(["cls_token", "dist_token"], (1, 1, WIDTH)),
        "new_pos_embed": (1, 2, WIDTH),
        "freq_new_pos_embed": (1, WIDTH, ROWS, 1),
        "time_new_pos_embed": (1, WIDTH, 1, COLUMNS),
    }
    block = {"attn.qkv": (3 * WIDTH, WIDTH), "attn.proj": (WIDTH, WIDTH), "norm1": (WIDTH,)}
    block |= {"mlp.fc1": (8, WIDTH), "mlp.fc2": (WIDTH, 8), "norm2": (WIDTH,)}
    layers = {"patch_embed.proj": (WIDTH, 1, 16, 16), "norm": (WIDTH,), "head.0": (WIDTH,)}
    layers |= {"head.1": (7, WIDTH), "head_dist": (7, WIDTH)}
    for name, shape in (layers | {f"blocks.0.{k}": v for k, v in block.items()}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {
        name: torch.randn(s) * 0.2 + (name.endswith("weight") and len(s) == 1)
        for name, s in shapes.items()
    }


def as_ast(w, folder):
    """Saves the same weights under the names of AST's released files."""
    places = (w["freq_new_pos_embed"] + w["time_new_pos_embed"]).flatten(2).mT
    own = {"embeddings.position_embeddings": torch.cat([w["new_pos_embed"], places], dim=1)}
    own |= {
        "embeddings.cls_token": w["cls_token"],
        "embeddings.distillation_token": w["dist_token"],
    }
    block = {"attn.proj": "attention.output.dense", "mlp.fc1": "intermediate.dense"}
    block |= {"mlp.fc2": "output.dense", "norm1": "layernorm_before", "norm2": "layernorm_after"}
    names = {f"blocks.0.{k}": f"encoder.layer.0.{v}" for k, v in block.items()}
    names |= {"patch_embed.proj": "embeddings.patch_embeddings.projection", "norm": "layernorm"}
    for kind in ("weight", "bias"):
        own |= {f"{theirs}.{kind}": w[f"{ours}.{kind}"] for ours, theirs in names.items()}
        thirds = zip(
            ("query", "key", "value"), w[f"blocks.0.attn.qkv.{kind}"].chunk(3), strict=True
        )
        own |= {f"encoder.layer.0.attention.attention.{n}.{kind}": x for n, x in thirds}
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ASTConfig(
        **sizes, intermediate_size=8, max_length=100, layer_norm_eps=1e-6
    )
    config.save_pretrained(folder)
    torch.save(own, folder / "pytorch_model.bin")
    return transformers.ASTModel.from_pretrained(folder).requires_grad_(False)


def test_its_spectrum_is_that_of_kaldis_filters():
    wav = torch.randn(RATE // 4) / 4
    bank = audio_utils.mel_filter_bank(513, 128, 0, 15_000, RATE, None, "kaldi", True)
    window = np.pad(np.hanning(800), 112)
    emphasised = (wav[1:] - 0.97 * wav[:-1]).numpy()
    power = audio_utils.spectrogram(emphasised, window, 1024, 320, power=2, mel_filters=bank)
    expected = torch.tensor((np.log(power + 1e-5) + 4.5) / 5).float()
    torch.testing.assert_close(log_mel(wav), expected, atol=1e-3, rtol=0)


def test_kld_is_the_mean_over_windows_of_the_softmaxes_divergence(tmp_path):
    torch.save(w := tiny_passt(), path := tmp_path / "passt é.PT")
    kld, ast = get_kldiv({"model": str(path)}, "cpu"), as_ast(w, tmp_path)
    made, real = torch.randn(2, 1, 1, round(2.1 * RATE)) * torch.tensor([0.01, 0.3]).view(
        2, 1, 1, 1
    )

    def probabilities(wav):
        spectra = torch.stack([log_mel(part).T for part in wav.flatten().split(RATE)[:2]])
        pooled = F.layer_norm(
            ast(spectra).pooler_output, [WIDTH], w["head.0.weight"], w["head.0.bias"]
        )
        return F.linear(pooled, w["head.1.weight"], w["head.1.bias"]).softmax(dim=1)

    p, q = probabilities(real), probabilities(made)
    kld.update(made, real, RATE)
    forward, reverse = (
        float(F.kl_div((b + 1e-6).log(), a, reduction="batchmean")) for a, b in ((p, q), (q, p))
    )
    expected = {"kld": forward, "kld_qp": reverse, "kld_both": forward + reverse}
    assert forward > 1e-3 and kld.compute() == pytest.approx(expected, rel=1e-2)


def test_other_weights_are_refused(tmp_path):
    torch.save({k: v for k, v in tiny_passt().items() if k != "norm.bias"}, tmp_path / "a.pt")
    with pytest.raises(UserError, match=r"not the weights of a PaSST.*lacks 'norm.bias'"):
        get_kldiv({"model": str(tmp_path / "a.pt")}, "cpu")
