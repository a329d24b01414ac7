"""Converts between the config's `model` and `rvq` sections and a codec card's `model_config`."""

from collections.abc import Mapping
from typing import Any

from ...base.schema import parse
from ...config.defaults import shipped
from ...models.audio.codec import Codec
from ...models.audio_family import RVQConfig, audio_model
from ...models.family import FAMILIES, config_type


def architecture(model: Mapping[str, Any]) -> Any:
    """Check a codec's `model` section. The result's `config` method describes a fresh codec."""
    return parse(config_type(model.get("family"), "codec"), dict(model), "model.")


def codec_keys(family: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """The config keys and values that describe a saved codec."""
    codec, own = FAMILIES[family].build(config), FAMILIES[family].model_keys(config)
    return {f"model.{key}": value for key, value in (own | {"family": family}).items()} | {
        "sample_rate": codec.sample_rate,
        "channels": codec.channels,
        "rvq.n_q": codec.num_codebooks,
        "rvq.bins": codec.cardinality,
    }


def fresh_codec(sample_rate: int, channels: int) -> Codec:
    """The default codec, untrained. It stands in for a parent that is yet to be trained."""
    small = shipped("model/spectral/small")
    rvq = RVQConfig(**shipped("solver/compression")["rvq"], **small["rvq"])
    config = architecture(small["model"]).config(sample_rate, channels, rvq)
    codec: Codec = audio_model("spectral", config)
    return codec
