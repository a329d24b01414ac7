"""The families `unet` and `text_unet`: diffusers' DDPMPipeline and StableDiffusionPipeline."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from ...base.condition import Condition
from ...base.extras import need
from ..adapted import arguments
from ..autoencoder import Autoencoder
from ..diffusers_family import DiffusersFamily, StockSampling
from ..family import register_family

logger = logging.getLogger(__name__)

# The attention layers of early releases.
_RENAMED = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_PATH_KEYS = (
    *("beta_start", "beta_end", "beta_schedule", "trained_betas", "num_train_timesteps"),
    *("prediction_type", "rescale_betas_zero_snr"),
)


class _UNetFamily(DiffusersFamily):
    part = "unet"

    def tensor_name(self, stored: str) -> str:
        *path, layer, kind = ["", *stored.split(".")]
        return ".".join([*path[1:], _RENAMED[layer], kind]) if layer in _RENAMED else stored

    def stock_config(self, config: Mapping[str, Any], shape: Sequence[int]) -> dict[str, Any]:
        _, height, width = shape
        size = height if height == width else [height, width]
        return super().stock_config(config, shape) | {"sample_size": size}

    def stock_scheduler(self, config: Mapping[str, Any], sampling: StockSampling) -> Any:
        diffusers, released = need("diffusers"), config["scheduler"]
        if sampling.on_released_levels:
            unclipped = {"clip_sample": False, "thresholding": False, "set_alpha_to_one": True}
            kind = diffusers.DDIMScheduler
            return kind(**arguments(kind, released) | unclipped)
        path = {"beta_start": 1e-4, "beta_end": 0.02, "beta_schedule": "linear", "steps_offset": 1}
        path |= {key: released[key] for key in _PATH_KEYS if key in released}
        if sampling.stochastic:  # so large a scaling takes its boundary condition out
            return diffusers.LCMScheduler(**path, timestep_scaling=1e6)
        return diffusers.DPMSolverMultistepScheduler(**path, solver_order=1)  # DDIM's step

    def steps_argument(self, model: Any, sampling: StockSampling) -> str:
        if sampling.on_released_levels:
            return f"num_inference_steps={sampling.steps}"
        return f"timesteps={list(dict.fromkeys(map(model.nearest_timestep, sampling.levels)))}"


@register_family("unet")
class DDPMFamily(_UNetFamily):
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


class StableDiffusionAutoencoder(Autoencoder):
    """The VAE as StableDiffusionPipeline runs it: scaled, and never shifted."""

    @cached_property
    def shift(self) -> float:
        if shift := super().shift:
            logger.warning(
                "The VAE of %s has shift_factor=%g. StableDiffusionPipeline does not apply it, so "
                "it is not applied here either.",
                *(self.name, shift),
            )
        return 0.0


@register_family("text_unet")
class StableDiffusionFamily(_UNetFamily):
    network, denoiser_class = "TextUNet", "UNet2DConditionModel"
    pipeline_class = "StableDiffusionPipeline"
    guidance = 7.5
    Autoencoder = StableDiffusionAutoencoder

    def scheduler_changes(self, index: Mapping[str, Any]) -> dict[str, Any]:
        return {"steps_offset": 1, "clip_sample": False}

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        pipeline = self.text_pipeline(parts, requires_safety_checker=False)
        text, _ = pipeline.encode_prompt(prompt, device, 1, do_classifier_free_guidance=False)
        return Condition.of_text(text)

    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        height, width = sampling.size
        call = ['["a red apple"]', f"height={height}", f"width={width}"]
        call += [self.steps_argument(model, sampling), f"guidance_scale={sampling.guidance}"]
        if sampling.negative_prompt:
            call.append(f"negative_prompt=[{sampling.negative_prompt!r}]")
        return [], call
