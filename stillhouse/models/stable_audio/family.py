"""The family `stable_audio`: diffusers' StableAudioPipeline."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...base import model_folders
from ...base.condition import Condition
from ...base.extras import need
from ..adapted import arguments
from ..diffusers_family import DiffusersFamily, StockSampling
from ..family import register_family
from ..sound_autoencoder import SoundAutoencoder, SoundFormat
from .toys import TOYS

_RELEASED_SCHEDULER = "CosineDPMSolverMultistepScheduler"


class Oobleck(SoundAutoencoder):
    """Stable Audio's VAE, whose latents its pipeline takes as they are."""

    classes = ("AutoencoderOobleck",)

    @property
    def format(self) -> SoundFormat:
        c, hop = self.config, math.prod(self.config["downsampling_ratios"])
        return SoundFormat(
            c["sampling_rate"], c["audio_channels"], hop, c["decoder_input_channels"]
        )

    def mean_and_deviation(self) -> tuple[list[float], list[float]]:
        return [0.0], [1.0]


@register_family("stable_audio")
class StableAudioFamily(DiffusersFamily):
    network, denoiser_class = "StableAudio", "StableAudioDiTModel"
    pipeline_class, only_that_class = "StableAudioPipeline", True
    steps, guidance = 100, 7.0
    sample_axes = 2
    Autoencoder = Oobleck
    encoder_parts = ("vae", "text_encoder", "tokenizer", "projection_model")
    diffusers_parts = ("vae", "projection_model")
    widens_text = takes_seconds = True
    loads_lora = takes_any_levels = False

    def toys(self) -> dict[str, Callable[[], Any]]:
        return TOYS

    def other_settings(self, folder: Path) -> dict[str, Any]:
        return {
            "scheduler_class": model_folders.components(folder).get(
                "scheduler", _RELEASED_SCHEDULER
            )
        }

    def resized(self, config: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
        return config | {"lengths": [shape[-1]]}

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        """Encode a prompt. The pipeline's own method serves, though it needs no transformer."""
        kind = need("diffusers").StableAudioPipeline
        vars(pipeline := kind.__new__(kind)).update(parts)  # its constructor reads the transformer
        return Condition.of_text(pipeline.encode_prompt(prompt, device, False))

    def encode_seconds(self, parts: dict[str, Any], seconds: Tensor) -> dict[str, Tensor]:
        out = parts["projection_model"](start_seconds=seconds[:, 0], end_seconds=seconds[:, 1])
        both = [out.seconds_start_hidden_states, out.seconds_end_hidden_states]
        return {"seconds": torch.cat(both, dim=1)}

    def stock_config(self, config: Mapping[str, Any], shape: Sequence[int]) -> dict[str, Any]:
        return super().stock_config(config, shape) | {"sample_size": shape[-1]}

    def stock_scheduler(self, config: Mapping[str, Any], sampling: StockSampling) -> Any:
        kind = getattr(need("diffusers"), config["scheduler_class"])
        return kind(**arguments(kind, config["scheduler"]))

    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        call = ['["a barking dog"]', f"num_inference_steps={sampling.steps}"]
        return [], [*call, *self.guidance_arguments(model, sampling)]
