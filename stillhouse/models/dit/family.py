"""The family `dit`: our own diffusion transformer, for images."""

from collections.abc import Mapping
from typing import Any

from ...base.schema import parse
from ..family import DataSpec, ModelFamily, register_family
from ..transformer_config import TransformerConfig
from .network import DiT, DiTConfig


@register_family("dit")
class DiTFamily(ModelFamily):
    Config = TransformerConfig
    unused_keys = ("ffn", "text_length")
    sample_axes = 3

    def configure(self, model: TransformerConfig, data: DataSpec) -> dict[str, Any]:
        channels, *size = data.shape
        config = {"channels": channels, "image_size": size, "patch": model.patch_for(data.tile)}
        config |= {"width": model.width, "depth": model.depth, "heads": model.heads}
        if data.buckets:
            config["canvas"] = [max(shape[axis] for shape in data.buckets) for axis in (1, 2)]
        conditions = {"num_classes": data.num_classes, "text_width": data.text_width}
        return config | {key: count for key, count in conditions.items() if count}

    def resized(self, config: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
        return config | {"image_size": list(shape[1:])} if config.get("canvas") else config

    def build(self, config: Mapping[str, Any]) -> DiT:
        return DiT(parse(DiTConfig, config, "model_config."))
