"""The families `unet` and `text_unet`: diffusers' DDPMPipeline and StableDiffusionPipeline."""

from collections.abc import Mapping
from typing import Any

import torch

from ...base.condition import Condition
from ..autoencoder import UnshiftedAutoencoder
from ..diffusers_family import StockSampling
from ..family import register_family
from .base import UNetFamily


@register_family("unet")
class DDPMFamily(UNetFamily):
    network, denoiser_class, pipeline_class = "UNet", "UNet2DModel", "DDPMPipeline"
    encoder_parts = ()
    loads_lora = False

    def default_steps(self, scheduler: Mapping[str, Any]) -> int:
        if scheduler.get("_class_name") == "DDPMScheduler":  # which takes every timestep
            return int(scheduler.get("num_train_timesteps", 1000))
        return self.steps

    def scheduler_changes(self, index: Mapping[str, Any]) -> dict[str, Any]:
        converts = index.get("_class_name") == "DDIMPipeline"
        return {"_class_name": "DDIMScheduler"} if converts else {}

    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        steps = self.steps_argument(model, sampling)
        if sampling.on_released_levels:
            return [], ["batch_size=1", steps]
        before = [
            "set_timesteps = pipe.scheduler.set_timesteps  # this pipeline takes no list",
            f"pipe.scheduler.set_timesteps = lambda _: set_timesteps({steps})",
        ]
        return before, ["batch_size=1"]


@register_family("text_unet")
class StableDiffusionFamily(UNetFamily):
    network, denoiser_class = "TextUNet", "UNet2DConditionModel"
    pipeline_class = "StableDiffusionPipeline"
    guidance = 7.5
    Autoencoder = UnshiftedAutoencoder

    def scheduler_changes(self, index: Mapping[str, Any]) -> dict[str, Any]:
        return {"steps_offset": 1, "clip_sample": False}

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        pipeline = self.text_pipeline(parts, requires_safety_checker=False)
        text, _ = pipeline.encode_prompt(prompt, device, 1, do_classifier_free_guidance=False)
        return Condition.of_text(text)
