"""The family `wan`: Wan 2.1 for text-to-video, fresh or released, and dense, sparse or causal."""

import functools
import html
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...base import hub, reading
from ...base.condition import Condition
from ...base.errors import UserError
from ...base.extras import need
from ...base.links import PRETRAINED, Link
from ...base.schema import plain
from ..causal import Causality
from ..diffusers_family import DiffusersFamily, StockSampling
from ..family import DataSpec, Release, register_family
from ..transformer_config import TransformerConfig, tilings
from . import stock
from .autoencoder import WanAutoencoder

logger = logging.getLogger(__name__)

_RELEASES = f"{PRETRAINED}Wan-AI/Wan2.1-T2V-"  # whose sizes share a VAE and a text encoder
_RELEASED_DATA = DataSpec((16, 21, 60, 104), text_width=4096)


@register_family("wan")
class WanFamily(DiffusersFamily):
    network, denoiser_class, pipeline_class = "Wan", "WanTransformer3DModel", "WanPipeline"
    exported_classes = ("AnyFlowTransformer3DModel",)
    guidance = 5.0
    Config, Autoencoder = TransformerConfig, WanAutoencoder
    sample_axes = 4
    fixes_prompts = True
    published_encoders = (("text_encoder", 5_680_910_336, 4), ("vae", 126_892_531, 4))

    def configure(self, model: TransformerConfig, data: DataSpec) -> dict[str, Any]:
        (channels, *size), patch = data.shape, model.patch_for(data.tile)
        if patch not in (fitting := tilings(data.shape)):
            raise UserError(f"model.patch={patch} does not tile {size[1:]}; use one of {fitting}.")
        if model.width % (2 * model.heads):
            raise UserError(f"model.width={model.width} must be a multiple of twice model.heads.")
        network = {
            "patch_size": [1, patch, patch],
            "num_attention_heads": model.heads,
            "attention_head_dim": model.width // model.heads,
            "in_channels": channels,
            "out_channels": channels,
            "text_dim": data.text_width,
            "freq_dim": min(model.width, 256),
            "ffn_dim": model.ffn or 4 * model.width,
            "num_layers": model.depth,
        }
        length = model.text_length or stock.TEXT_LENGTH
        return {"network": network, "size": size, "text_length": length}

    def model_keys(self, config: Mapping[str, Any]) -> dict[str, Any]:
        network = config["network"].get
        return {
            "patch": network("patch_size", [2])[-1],
            "width": network("num_attention_heads", 40) * network("attention_head_dim", 128),
            "depth": network("num_layers", 40),
            "heads": network("num_attention_heads", 40),
            "ffn": network("ffn_dim", 13824),
            "text_length": config.get("text_length", stock.TEXT_LENGTH),
        }

    def with_causality(self, config: dict[str, Any], causal: Causality | None) -> dict[str, Any]:
        bidirectional = {key: value for key, value in config.items() if key != "causal"}
        return bidirectional | ({"causal": plain(causal)} if causal else {})

    def with_sparsity(self, config: dict[str, Any], sparsity: float) -> dict[str, Any]:
        return config | {"sparsity": sparsity}

    def read_release(self, name: str, folder: Path) -> Release:
        release = super().read_release(name, folder)
        if reading.read_json(folder / "vae" / "config.json").get("patch_size"):
            raise UserError(f"{name} has the VAE of Wan 2.2, which is not supported. Wan 2.1 is.")
        del release.config["scheduler"]
        if boundary := reading.read_json(folder / hub.INDEX).get("boundary_ratio"):
            _warn_of_lone_expert(name, boundary)
            return replace(release, sampler=release.sampler | {"boundary": boundary})
        return release

    def euler_sampler(self, scheduler: Mapping[str, Any]) -> dict[str, Any]:
        shift = float(scheduler.get("flow_shift") or scheduler.get("shift") or 1)
        return self.sampler | {"shift": shift}

    def toys(self) -> dict[str, Callable[[], Any]]:
        return {"toy-wan": stock.toy_pipeline}

    def published(self, name: str, model: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
        return (self.configure(model, _RELEASED_DATA), self.sampler) if model else None

    def same_encoders(self, a: Link, b: Link) -> bool:
        return a.reference.startswith(_RELEASES) and b.reference.startswith(_RELEASES)

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        """Encode a prompt at its own length, since the network pads it with zeros itself.

        The pipeline's own `encode_prompt` would apply ftfy whenever it is installed.
        """
        collapse = need("diffusers.pipelines.wan.pipeline_wan").whitespace_clean
        cleaned = collapse(html.unescape(html.unescape(prompt)).strip())
        tokens = parts["tokenizer"](
            cleaned, truncation=True, max_length=stock.TEXT_LENGTH, return_tensors="pt"
        ).to(device)
        return Condition.of_text(parts["text_encoder"](tokens.input_ids, tokens.attention_mask)[0])

    def stock_scheduler(self, config: Mapping[str, Any], sampling: StockSampling) -> Any:
        return stock.scheduler_for(sampling)[0]

    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        return stock.call_for(sampling, model.text_length)


@functools.cache
def _warn_of_lone_expert(name: str, boundary: float) -> None:
    logger.warning(
        "%s is a high-noise expert alone, which is not a whole model: it was never trained below "
        "the noise level %s, where its missing transformer_2 takes over.",
        *(name, boundary),
    )
