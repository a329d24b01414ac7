"""The family `sdxl`: diffusers' StableDiffusionXLPipeline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ...base import model_folders, reading
from ...base.condition import Condition
from ..autoencoder import UnshiftedAutoencoder, factor_of
from ..family import register_family
from ..unet.base import UNetFamily

_RELEASES: dict[str, dict[str, Any]] = {
    "stabilityai/stable-diffusion-xl-base-1.0": {
        "network": {
            "sample_size": 128,
            "block_out_channels": [320, 640, 1280],
            "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
            "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
            "transformer_layers_per_block": [1, 2, 10],
            "attention_head_dim": [5, 10, 20],
            "cross_attention_dim": 2048,
            "use_linear_projection": True,
            "addition_embed_type": "text_time",
            "addition_time_embed_dim": 256,
            "projection_class_embeddings_input_dim": 2816,
        },
        "scheduler": {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"},
    },
}


class SDXLAutoencoder(UnshiftedAutoencoder):
    """The VAE as SDXL's pipeline runs it: with each channel's statistics, if it has them."""

    def mean_and_deviation(self) -> tuple[list[float], list[float]]:
        means, deviations = map(self.config.get, ("latents_mean", "latents_std"))
        shift, (scale,) = super().mean_and_deviation()
        if means is None or deviations is None:
            return shift, [scale]
        return means, [deviation * scale for deviation in deviations]


@register_family("sdxl")
class SDXLFamily(UNetFamily):
    network, denoiser_class = "SDXL", "UNet2DConditionModel"
    pipeline_class, only_that_class = "StableDiffusionXLPipeline", True
    guidance = 5.0
    widens_text = True
    Autoencoder = SDXLAutoencoder
    encoder_parts = ("vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2")
    releases = _RELEASES
    published_encoders = (
        ("text_encoder", 123_060_480, 4),
        ("text_encoder_2", 694_659_840, 4),
        ("vae", 83_653_863, 4),
    )

    def other_settings(self, folder: Path) -> dict[str, Any]:
        key = "force_zeros_for_empty_prompt"
        return {
            "vae_factor": factor_of(reading.read_json(folder / "vae" / "config.json")),
            key: bool(reading.read_json(folder / model_folders.INDEX).get(key, True)),
        }

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        text, _, pooled, _ = self.text_pipeline(parts, add_watermarker=False).encode_prompt(
            prompt, device=device, do_classifier_free_guidance=False
        )
        return Condition.of_text(text).replace(pooled=pooled)

    def lora_options(self, network: Any) -> dict[str, Any]:
        return {"unet_config": network.config}  # kohya's files number the blocks in another way

    def stock_config(self, config: Mapping[str, Any], shape: Sequence[int]) -> dict[str, Any]:
        # This pipeline's default size is one number.
        return super().stock_config(config, shape) | {"sample_size": max(shape[1:])}
