"""The family `sound_dit`: our own diffusion transformer, for a codec's latents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...base.schema import Count, parse
from ..family import DataSpec, ModelConfig, ModelFamily, register_family
from .network import SoundDiT, SoundDiTConfig


@dataclass(frozen=True)
class SoundDiTKeys(ModelConfig):
    patch: Count
    width: Count
    depth: Count
    heads: Count


@register_family("sound_dit")
class SoundDiTFamily(ModelFamily):
    Config = SoundDiTKeys
    sample_axes = 2

    def configure(self, model: SoundDiTKeys, data: DataSpec) -> dict[str, Any]:
        channels, frames = data.shape
        sizes = {key: getattr(model, key) for key in ("patch", "width", "depth", "heads")}
        return {"channels": channels, "lengths": [frames], **sizes, "text_width": data.text_width}

    def build(self, config: Mapping[str, Any]) -> SoundDiT:
        return SoundDiT(parse(SoundDiTConfig, config, "model_config."))
