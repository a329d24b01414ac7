"""`stillhouse score` in this process, and tiny random models for it."""

import contextlib
import io
import json

import torch
import transformers as t
from toys import clip

from stillhouse.cli import app

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def score(folder, against, *flags):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    with contextlib.redirect_stdout(io.StringIO()) as out:
        words = ["score", folder, "--against", against, "--json", *flags]
        app(list(map(str, words)), standalone_mode=False)
    return json.loads(out.getvalue(), parse_constant=refuse)


def warned(report, *words):
    return any(all(word in warning for word in words) for warning in report["warnings"])


def write_listing(folder, rows):
    """As Windows saves it."""
    text = "\ufeff" + "".join(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in rows)
    (folder / "samples.jsonl").write_bytes(text.encode())


def write_dinov2(folder, seed=0):
    torch.manual_seed(seed)
    t.Dinov2Model(t.Dinov2Config(**SMALL, patch_size=8, image_size=32)).save_pretrained(folder)
    t.BitImageProcessorPil(
        size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}
    ).save_pretrained(folder)
    return folder


def write_clip_model(folder):
    torch.manual_seed(1)
    tokenizer, text = clip()
    vision = {**SMALL, "intermediate_size": 16, "patch_size": 8, "image_size": 32}
    config = t.CLIPConfig(text_config=text.config.to_dict(), vision_config=vision, projection_dim=4)
    t.CLIPModel(config).save_pretrained(folder)
    pictures = t.CLIPImageProcessorPil(
        size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}
    )
    t.CLIPProcessor(pictures, tokenizer).save_pretrained(folder)
    return folder


def write_whisper(folder):
    """Only its encoder is of use: it has no tokenizer."""
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    parts = {f"{part}_{k}": v for part in ("encoder", "decoder") for k, v in sizes.items()}
    t.WhisperModel(t.WhisperConfig(d_model=8, init_std=0.3, **parts)).save_pretrained(folder)
    t.WhisperFeatureExtractor().save_pretrained(folder)
    return folder


def write_x_vectors(folder):
    torch.manual_seed(0)
    config = t.WavLMConfig(
        **SMALL,
        intermediate_size=16,
        conv_dim=[8] * 7,
        tdnn_dim=[8] * 5,
        xvector_output_dim=8,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.5,
    )
    t.WavLMForXVector(config).save_pretrained(folder)
    t.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder
