"""The family `z_image`: diffusers' ZImagePipeline."""

from dataclasses import replace
from typing import Any

import torch

from ...base.condition import Condition
from ..diffusers_family import StockSampling
from ..family import register_family
from ..flow_family import FlowFamily

_RELEASES: dict[str, dict[str, Any]] = {  # beside diffusers' defaults
    "Tongyi-MAI/Z-Image": {"network": {}, "scheduler": {"shift": 6.0}},
    "Tongyi-MAI/Z-Image-Turbo": {"network": {}, "scheduler": {"shift": 3.0}},
}


@register_family("z_image")
class ZImageFamily(FlowFamily):
    network, denoiser_class = "ZImage", "ZImageTransformer2DModel"
    pipeline_class, only_that_class = "ZImagePipeline", True
    guidance = 6.0  # the stock pipeline's `guidance_scale` is 1 less
    releases = _RELEASES
    published_encoders = (("text_encoder", 4_022_468_096, 2), ("vae", 83_819_683, 4))

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        (text,), _ = self.text_pipeline(parts).encode_prompt(prompt, device, False)
        return Condition(text=text[None], text_mask=text.new_ones(1, len(text), dtype=torch.bool))

    def guidance_arguments(self, model: Any, sampling: StockSampling) -> list[str]:
        scale = round(max(sampling.guidance - 1, 0.0), 8)
        return super().guidance_arguments(model, replace(sampling, guidance=scale))
