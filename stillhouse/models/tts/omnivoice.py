"""OmniVoice's checkpoint folder, which has one table for all codebooks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ...base import files, model_folders, reading
from ...base.errors import UserError
from ...base.layout import WEIGHTS
from ...base.links import PRETRAINED, Link
from ...base.schema import parse, plain
from ..audio_family import weights_in
from ..family import Release
from ..weights import Weights, read_weights, write_weights
from .backbones import ids_of, load_tokenizer, without_spare_keys
from .packed import TTSConfig

MODEL_TYPE, CODEC_FOLDER = "omnivoice", model_folders.OMNIVOICE_CODEC
_USUAL_CODEC = "eustlb/higgs-audio-v2-tokenizer"
_EMBEDDINGS, _HEADS, _OFFSETS = "audio_embeddings", "audio_heads", "codebook_layer_offsets"
_PACE = 25 / 14.1  # its frames for each unit of a text's weight, with no voice to go by


def read_release(name: str, folder: Path) -> Release:
    config = reading.read_json(path := folder / "config.json")
    size, count = config.get("audio_vocab_size", 1025), config.get("num_audio_codebook", 8)
    if not isinstance(config.get("llm_config"), dict) or not isinstance(size, int):
        raise UserError(f"{path} needs OmniVoice's llm_config and audio_vocab_size.")
    if config.get("audio_mask_id", size - 1) != size - 1:
        raise UserError(f"{path} must have the last of audio_vocab_size as its audio_mask_id.")
    settings = {
        "backbone": name,
        "network": without_spare_keys(config["llm_config"]),
        "token_ids": ids_of(load_tokenizer(Link(PRETRAINED + str(folder)))),
        "codebooks": count,
        "cardinality": size - 1,
        "conventions": MODEL_TYPE,
    }
    return Release(
        plain(parse(TTSConfig, settings, f"{path}:")),
        weights_in(folder),
        {"denoise": True, "pace": _PACE},  # its other defaults are ours
        codec=CODEC_FOLDER if (folder / CODEC_FOLDER).is_dir() else _USUAL_CODEC,
        has_tokenizer=True,
    )


def split_tables(path: Path, codebooks: int) -> Weights:
    """Read a file with a table for each codebook. The heads lose their rows for the mask."""
    for name, tensor in read_weights(path, lambda name: name != _OFFSETS):
        if (table := name.removesuffix(".weight")) not in (_EMBEDDINGS, _HEADS):
            yield name, tensor
            continue
        for k, rows in enumerate(tensor.chunk(codebooks)):
            yield f"{table}.{k}.weight", (rows[:-1] if table == _HEADS else rows).clone()


def write_release(model: Any, tokenizer: Any, folder: Path) -> None:
    """Write the model and its tokenizer. The heads' rows for the mask are their mean rows.

    A mean logit is never the largest, so the mask takes little of OmniVoice's loss.
    """
    c: TTSConfig = model.config
    heads = [torch.cat([h.weight, h.weight.mean(dim=0, keepdim=True)]) for h in model.audio_heads]
    tensors: Mapping[str, torch.Tensor] = {
        **model.llm.state_dict(prefix="llm."),
        f"{_EMBEDDINGS}.weight": torch.cat([table.weight for table in model.audio_embeddings]),
        f"{_HEADS}.weight": torch.cat(heads),
        _OFFSETS: torch.arange(c.codebooks) * (c.cardinality + 1),
    }
    write_weights(tensors.items(), folder / WEIGHTS)
    config = {
        "model_type": MODEL_TYPE,
        "architectures": ["OmniVoice"],
        "audio_vocab_size": c.cardinality + 1,
        "audio_mask_id": c.cardinality,
        "num_audio_codebook": c.codebooks,
        "audio_codebook_weights": [2 * ((c.codebooks - k + 1) // 2) for k in range(c.codebooks)],
        "llm_config": c.network,
        **{f"{n}_token_id": getattr(tokenizer, f"{n}_token_id") for n in ("pad", "bos", "eos")},
    }
    files.write_json(folder / "config.json", config)
    tokenizer.save_pretrained(folder)
