"""The family `musicgen`: the language model of MusicGen and AudioGen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ...base import model_folders, reading
from ...base.extras import quiet_transformers
from ...base.links import Link
from ...base.rng import CPU
from ...base.schema import plain
from ..audio_family import AudioFamily, codec_config, weights_in
from ..audiocraft import read_export
from ..encoders import Encoders
from ..family import Release, register_family
from ..weights import Weights
from . import stock
from .audiocraft import lm_weights
from .tokens import TokenSampler

_STOCK_CODE = """from transformers import AutoTokenizer, {0}ForConditionalGeneration

model = {0}ForConditionalGeneration.from_pretrained(".")  # this folder
wav = model.generate(**AutoTokenizer.from_pretrained(".")(["a piano"], return_tensors="pt"))"""


@register_family("musicgen")
class MusicGenFamily(AudioFamily):
    task, network = "audio_lm", "AudioLM"
    large = True

    def recognises(self, folder: Path) -> bool:
        return model_folders.model_type(folder) in ("musicgen", "musicgen_melody")

    def read_release(self, name: str, folder: Path) -> Release:
        weights, config = weights_in(folder), plain(stock.read_config(name, folder))
        return Release(config, weights, plain(TokenSampler()), has_encoders=True, has_codec=True)

    def tensor_name(self, stored: str) -> str | None:
        """Leave out the codec, the text encoder, and the positions, which are computed."""
        shared = stored.startswith((stock.TEXT_PART, stock.CODEC_PART))
        return None if shared or stored.endswith("positions.weights") else stored

    def converted(self, config: Mapping[str, Any], path: Path) -> Weights | None:
        return lm_weights(export) if (export := read_export(path)) else None

    def inner_codec(self, weights: Path) -> tuple[str, Release]:
        network = reading.read_json(weights.with_name("config.json"))["audio_encoder"]
        return "seanet", Release(codec_config(network), weights, prefix=stock.CODEC_PART)

    def load_text_encoder(self, folder: Path) -> nn.Module:
        return stock.read_text_encoder(folder)

    def write_stock(
        self, model: Any, sampler: Mapping[str, Any], codec: Any, text: Link | None, folder: Path
    ) -> str | None:
        """Export for transformers, whose MusicGen knows no other codec than a mono EnCodec."""
        kind = getattr(getattr(codec, "config", None), "model_type", None)
        if kind != "encodec" or codec.channels != 1 or not text or model.config.always_projects:
            return None
        with quiet_transformers():
            stock.write_musicgen(model, sampler, codec, Encoders(text, CPU).reader, folder)
        return _STOCK_CODE.format(stock.stock_name(model.config))
