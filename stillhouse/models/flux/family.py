"""The family `flux`: diffusers' FluxPipeline."""

from collections.abc import Mapping
from typing import Any

import torch

from ...base.condition import Condition
from ..diffusers_family import StockSampling
from ..family import register_family
from ..flow_family import FlowFamily

EMBEDDED_GUIDANCE = 3.5  # the stock pipeline's `guidance_scale`

_RELEASES: dict[str, dict[str, Any]] = {  # beside diffusers' defaults
    "black-forest-labs/FLUX.1-dev": {
        "network": {"guidance_embeds": True},
        "scheduler": {"use_dynamic_shifting": True},
    },
    "black-forest-labs/FLUX.1-schnell": {"network": {}, "scheduler": {}},
}


@register_family("flux")
class FluxFamily(FlowFamily):
    network, denoiser_class = "Flux", "FluxTransformer2DModel"
    pipeline_class, only_that_class = "FluxPipeline", True
    steps = 28
    encoder_parts = ("vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2")
    releases = _RELEASES
    published_encoders = (
        ("text_encoder", 123_060_480, 2),
        ("text_encoder_2", 4_762_310_656, 2),
        ("vae", 83_819_683, 4),
    )

    def default_guidance(self, config: Mapping[str, Any]) -> float:
        return EMBEDDED_GUIDANCE if config["network"].get("guidance_embeds") else 1.0

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        text, pooled, _ = self.text_pipeline(parts).encode_prompt(prompt, device=device)
        return Condition.of_text(text).replace(pooled=pooled)

    def lora_options(self, network: Any) -> dict[str, Any]:
        return {"return_alphas": True}

    def guidance_arguments(self, model: Any, sampling: StockSampling) -> list[str]:
        embedded = model.embedded_guidance
        if embedded is not None and sampling.negative_prompt is None and not sampling.distilled:
            return [f"guidance_scale={sampling.guidance}"]
        call = [] if embedded is None else [f"guidance_scale={embedded}"]
        if sampling.guidance <= 1:
            return call
        negative = sampling.negative_prompt or ""  # the stock pipeline guides only if it has one
        return [*call, f"true_cfg_scale={sampling.guidance}", f"negative_prompt=[{negative!r}]"]
