"""The transformer of Stable Diffusion 3 and 3.5."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from diffusers import SD3Transformer2DModel
from torch import Tensor

from ...base.condition import Condition
from ...base.schema import Count
from ..adapted import AdaptedConfig, tapping
from ..flow_transformer import FlowTransformer


@dataclass(frozen=True)
class SD3Config(AdaptedConfig):
    text_width: Count | None = None  # without T5, that of the two CLIPs; zeros fill the rest


class SD3(FlowTransformer, SD3Transformer2DModel):  # type: ignore[misc]
    """SD3's transformer. It attends to padding too, as it was trained to."""

    inner_dim: int
    out_channels: int

    Settings = SD3Config
    text_length = 77 + 256
    max_shift = 1.16

    def __init__(self, settings: SD3Config) -> None:
        self.adapt(SD3Transformer2DModel, settings)
        config = self.config
        if config.in_channels != self.out_channels:
            raise ValueError("its input and output channels differ, as for inpainting.")
        self.shape = (config.in_channels, *(settings.size or [config.sample_size] * 2))
        self.size_multiple = config.patch_size
        if config.pos_embed_max_size:
            self.max_sides = [config.pos_embed_max_size * config.patch_size] * 2
        self.text_width = settings.text_width or config.joint_attention_dim
        self.other_conditions = {"pooled": (config.pooled_projection_dim,)}
        self.feature_width, self.feature_count = self.inner_dim, config.num_layers

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        if most := self.config.pos_embed_max_size:
            self.check_patches(x, (most, most), "pos_embed_max_size")
        text = F.pad(cond["text"], (0, self.config.joint_attention_dim - self.text_width))
        with tapping(self.repeated_blocks(), features, lambda streams: streams[1]):
            velocity: Tensor = SD3Transformer2DModel.forward(
                self,
                hidden_states=x.to(self.dtype),
                encoder_hidden_states=text.to(self.dtype),
                pooled_projections=cond["pooled"].to(self.dtype),
                timestep=sigma * self.last_timestep,
            ).sample
        return velocity.float()

    def schedule(self, scheduler: Any, steps: int, shape: Sequence[int]) -> dict[str, Any]:
        dynamic = scheduler.config.get("use_dynamic_shifting")
        return {"mu": self.mu(scheduler.config, shape)} if dynamic else {}
