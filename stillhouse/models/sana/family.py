"""The family `sana`: diffusers' SanaPipeline."""

import inspect
from typing import Any

import torch

from ...base.condition import Condition
from ..autoencoder import UnshiftedAutoencoder
from ..diffusers_family import StockSampling
from ..family import register_family
from ..flow_family import FlowFamily

_RELEASES: dict[str, dict[str, Any]] = {  # beside diffusers' defaults
    "Efficient-Large-Model/Sana_1600M_1024px_diffusers": {
        "network": {},
        "scheduler": {"use_flow_sigmas": True, "flow_shift": 3.0},
    },
}


class DeepCompressionAutoencoder(UnshiftedAutoencoder):
    """Sana's autoencoder, which has no posterior."""

    classes = ("AutoencoderDC",)

    def _raw_latents(self, pixels: torch.Tensor) -> torch.Tensor:
        latents: torch.Tensor = self.network.encode(pixels).latent
        return latents


@register_family("sana")
class SanaFamily(FlowFamily):
    network, denoiser_class = "Sana", "SanaTransformer2DModel"
    pipeline_class, only_that_class = "SanaPipeline", True
    steps, guidance = 20, 4.5
    Autoencoder = DeepCompressionAutoencoder
    releases = _RELEASES
    published_vae_factor = 32
    published_encoders = (("text_encoder", 2_614_341_888, 2), ("vae", 312_250_275, 4))

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        """Encode a prompt after the instruction that the stock pipeline's call puts before it."""
        pipeline = self.text_pipeline(parts)
        usual = inspect.signature(pipeline.__call__).parameters["complex_human_instruction"].default
        return _encoded(pipeline, prompt, device, usual)

    def encode_negative(
        self, parts: dict[str, Any], prompt: str, device: torch.device
    ) -> Condition:
        return _encoded(self.text_pipeline(parts), prompt, device, None)

    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        before, call = super().stock_call(model, sampling)
        return before, [*call, "use_resolution_binning=False"]


def _encoded(
    pipeline: Any, prompt: str, device: torch.device, instruction: list[str] | None
) -> Condition:
    text, mask, *_ = pipeline.encode_prompt(
        prompt, False, device=device, complex_human_instruction=instruction
    )
    return Condition(text=text, text_mask=mask.bool())
