"""SDXL's UNet, which also takes a pooled text and the picture's size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import UNet2DConditionModel
from torch import Tensor

from ...base.condition import Condition
from ...base.schema import Count
from ..adapted import AdaptedConfig
from ..unet.network import TextUNet

_TIME_IDS = 6  # the original size, the crop's corner, and the target size


@dataclass(frozen=True)
class SDXLConfig(AdaptedConfig):
    vae_factor: Count = 8  # pixels to a latent
    force_zeros_for_empty_prompt: bool = True  # "no text" is zeros


class SDXL(TextUNet):
    """SDXL's UNet. It is told that each picture is uncropped, and was never larger or smaller."""

    add_embedding: Any

    Settings = SDXLConfig
    addition_embed_type = "text_time"
    text_length = 77
    guides_below_one = False

    def __init__(self, settings: SDXLConfig) -> None:
        super().__init__(settings)
        sizes = _TIME_IDS * self.config.addition_time_embed_dim
        self.other_conditions = {"pooled": (self.add_embedding.linear_1.in_features - sizes,)}
        self.null_is_empty_prompt = not settings.force_zeros_for_empty_prompt
        self.size_multiple, self._factor = 1, settings.vae_factor

    def predict(self, x: Tensor, t: Tensor, cond: Condition) -> Tensor:
        size = [side * self._factor for side in x.shape[2:]]
        time_ids = torch.stack([x.new_full((len(x),), n) for n in (*size, 0, 0, *size)], dim=1)
        added = {"text_embeds": cond["pooled"].to(self.dtype), "time_ids": time_ids}
        out: Tensor = UNet2DConditionModel.forward(
            self, x.to(self.dtype), t, cond["text"].to(self.dtype), added_cond_kwargs=added
        ).sample
        return out

    def set_timesteps(
        self, scheduler: Any, steps: int, shape: Sequence[int], device: torch.device
    ) -> None:
        super().set_timesteps(scheduler, steps, shape, device)
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(0)
