"""Sana's transformer, with linear attention."""

from collections.abc import Sequence
from typing import Any

from diffusers import SanaTransformer2DModel
from torch import Tensor

from ...base.condition import Condition
from ..adapted import AdaptedConfig, tapping
from ..flow_transformer import FlowTransformer


class Sana(FlowTransformer, SanaTransformer2DModel):  # type: ignore[misc]
    text_length = 300

    def __init__(self, settings: AdaptedConfig) -> None:
        self.adapt(SanaTransformer2DModel, settings)
        config = self.config
        if config.guidance_embeds:
            raise ValueError("it embeds its guidance, as Sana Sprint does, which is not supported.")
        if config.out_channels not in (None, config.in_channels, 2 * config.in_channels):
            raise ValueError("its input and output channels differ.")
        self.shape = (config.in_channels, *(settings.size or [config.sample_size] * 2))
        self.size_multiple, self.text_width = config.patch_size, config.caption_channels
        self.feature_width = config.num_attention_heads * config.attention_head_dim
        self.feature_count = config.num_layers

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        with tapping(self.repeated_blocks(), features, lambda tokens: tokens):
            output: Tensor = SanaTransformer2DModel.forward(
                self,
                hidden_states=x.to(self.dtype),
                encoder_hidden_states=cond["text"].to(self.dtype),
                encoder_attention_mask=cond["text_mask"],
                timestep=sigma * self.last_timestep * self.config.timestep_scale,
            ).sample
        return output[:, : x.shape[1]].float()  # any further channels are a variance

    def schedule(self, scheduler: Any, steps: int, shape: Sequence[int]) -> dict[str, Any]:
        return {}
