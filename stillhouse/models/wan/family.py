"""The family `wan`: Wan 2.1 and 2.2, from text or a picture, with one transformer or two."""

import functools
import html
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ...base import model_folders, reading
from ...base.condition import Condition
from ...base.errors import UserError
from ...base.expert_files import PARTS, Expert
from ...base.extras import need
from ...base.links import PRETRAINED, Link
from ...base.schema import Fraction, parse, plain
from ..causal import Causality
from ..diffusers_family import DiffusersFamily, StockSampling
from ..experts import TwoExperts
from ..family import DataSpec, Release, register_family
from ..transformer_config import TransformerConfig, tilings
from . import stock
from .autoencoder import WanAutoencoder
from .releases import TI2V_FPS, TI2V_SIZE, Published, published_as
from .toys import TOYS

logger = logging.getLogger(__name__)

_TEXT_WIDTH, _TEXT_PARAMETERS = 4096, 5_680_910_336  # of the releases' UMT5
_OF_EXPERTS = ("boundary", "network_2")  # the keys of a config that make it one of two experts


@dataclass(frozen=True)
class _Experts:
    boundary: Fraction


@register_family("wan")
class WanFamily(DiffusersFamily):
    network, denoiser_class, pipeline_class = "Wan", "WanTransformer3DModel", "WanPipeline"
    exported_classes = ("AnyFlowTransformer3DModel",)
    guidance = 5.0
    Config, Autoencoder = TransformerConfig, WanAutoencoder
    sample_axes = 4
    fixes_prompts = True
    further_denoisers = (PARTS["low"],)

    def build(self, config: Mapping[str, Any]) -> Any:
        if not (experts := self.experts(config)):
            return super().build(config)
        boundary = parse(_Experts, {"boundary": config["boundary"]}, "model_config.").boundary
        return TwoExperts(self.build(experts["high"]), self.build(experts["low"]), boundary)

    def experts(self, config: Mapping[str, Any]) -> dict[Expert, dict[str, Any]]:
        """`network` is the high-noise expert's, and `network_2` the other's if it differs."""
        if "boundary" not in config:
            return {}
        high = {key: value for key, value in config.items() if key not in _OF_EXPERTS}
        return {"high": high, "low": high | {"network": config.get("network_2", high["network"])}}

    def tensor_name(self, stored: str) -> str | None:
        return None if ".norm_added_q." in stored else stored  # which Wan 2.1 I2V never uses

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
        model = self.empty(config) if causal else None
        if model and (model.first_frame or model.boundary is not None):
            kind = "an image-to-video model" if model.first_frame else "a model of two experts"
            raise UserError(
                "Causal solvers (ode_init, self_forcing, flow.forcing) need a Wan of text alone "
                f"with one transformer, and this is {kind}. Distil it with solver=dmd."
            )
        bidirectional = {key: value for key, value in config.items() if key != "causal"}
        return bidirectional | ({"causal": plain(causal)} if causal else {})

    def with_sparsity(self, config: dict[str, Any], sparsity: float) -> dict[str, Any]:
        return config | {"sparsity": sparsity}

    def with_first_frame(self, config: dict[str, Any], time_factor: int) -> dict[str, Any]:
        network = config["network"]
        channels = 2 * network["out_channels"] + time_factor  # the mask has one for each frame
        return config | {"network": network | {"in_channels": channels}}

    def read_release(self, name: str, folder: Path) -> Release:
        index, parts = (
            reading.read_json(folder / model_folders.INDEX),
            model_folders.components(folder),
        )
        if PARTS["high"] not in parts:
            raise UserError(f"{name} is a low-noise expert alone, which is not a whole model.")
        release, boundary = super().read_release(name, folder), index.get("boundary_ratio")
        del (config := release.config)["scheduler"]
        if index.get("expand_timesteps"):
            config |= {"expand_timesteps": True, "size": list(TI2V_SIZE)}
            release = replace(release, fps=TI2V_FPS)
        if PARTS["low"] in parts and boundary:
            second = reading.read_json(folder / PARTS["low"] / "config.json")
            config["boundary"] = boundary
            config["network_2"] = {k: v for k, v in second.items() if not k.startswith("_")}
            return replace(release, weights=folder / model_folders.INDEX)
        if PARTS["low"] in parts:
            logger.warning("%s has no boundary_ratio, so its transformer_2 goes unused.", name)
        elif boundary:
            _warn_of_lone_expert(name, boundary)
            return replace(release, sampler=release.sampler | {"boundary": boundary})
        return release

    def has_denoiser(self, components: Mapping[str, str]) -> bool:
        return self.denoiser_class in map(components.get, PARTS.values())

    def euler_sampler(self, scheduler: Mapping[str, Any]) -> dict[str, Any]:
        shift = float(scheduler.get("flow_shift") or scheduler.get("shift") or 1)
        return self.sampler | {"shift": shift}

    def toys(self) -> dict[str, Callable[[], Any]]:
        return TOYS

    def published(self, name: str, model: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
        if not model:
            return None
        kind = published_as(name) or Published()
        config = self.configure(model, DataSpec(kind.shape, text_width=_TEXT_WIDTH))
        return config | kind.config | {"network": config["network"] | kind.network}, self.sampler

    def published_factor(self, name: str) -> int:
        return (published_as(name) or Published()).vae_factor

    def published_parts(self, name: str) -> tuple[tuple[str, int, int], ...]:
        vae = (published_as(name) or Published()).vae_parameters
        return ("text_encoder", _TEXT_PARAMETERS, 4), ("vae", vae, 4)

    def same_encoders(self, a: Link, b: Link) -> bool:
        """All releases share a text encoder, and all but TI2V a VAE."""
        first, second = (published_as(link.reference.removeprefix(PRETRAINED)) for link in (a, b))
        return bool(first and second and first.vae_parameters == second.vae_parameters)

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
        return stock.call_for(sampling, model)

    def stock_index(
        self, model: Any, sampling: StockSampling, source: Mapping[str, Any]
    ) -> dict[str, Any]:
        return stock.index_for(sampling, model, source)


@functools.cache
def _warn_of_lone_expert(name: str, boundary: float) -> None:
    logger.warning(
        "%s is a high-noise expert alone, which is not a whole model: it was never trained below "
        "the noise level %s, where its missing transformer_2 takes over.",
        *(name, boundary),
    )
