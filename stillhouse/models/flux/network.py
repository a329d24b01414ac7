"""FLUX.1's transformer, on latents [B, 16, H, W] that it packs in patches of 2x2."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import FluxTransformer2DModel
from torch import Tensor, nn

from ...base.condition import Condition
from ..adapted import AdaptedConfig, tapping
from ..flow_transformer import PackedTransformer, pack, unpack
from .family import EMBEDDED_GUIDANCE

_RELEASED_SIZE = (128, 128)  # 1024 pixels


class Flux(PackedTransformer, FluxTransformer2DModel):  # type: ignore[misc]
    inner_dim: int
    out_channels: int
    time_text_embed: nn.Module

    text_length = 512

    def __init__(self, settings: AdaptedConfig) -> None:
        self.adapt(FluxTransformer2DModel, settings)
        config = self.config
        if config.in_channels != self.out_channels or config.patch_size != 1:
            raise ValueError("its input and output differ, as in FLUX.1 Fill, Canny and Depth.")
        self.shape = (config.in_channels // 4, *(settings.size or _RELEASED_SIZE))
        self.text_width = config.joint_attention_dim
        self.other_conditions = {"pooled": (config.pooled_projection_dim,)}
        self.feature_width, self.feature_count = self.inner_dim, len(self.repeated_blocks())
        self.embedded_guidance = EMBEDDED_GUIDANCE if config.guidance_embeds else None

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        (height, width), text = x.shape[2:], cond["text"].to(self.dtype)
        axes = (torch.arange(n, device=x.device) for n in (1, height // 2, width // 2))
        guidance, exact = None, [sigma.float() * self.last_timestep]
        if self.embedded_guidance is not None:
            guidance = cond.tensors.get("guidance", torch.full_like(sigma, self.embedded_guidance))
            exact.append(guidance.float() * 1000)
        with (
            # diffusers would round both to the tokens' dtype, and bfloat16 has only 8 bits.
            self.time_text_embed.register_forward_pre_hook(lambda _, given: (*exact, given[-1])),
            tapping(self.repeated_blocks(), features, lambda streams: streams[1]),
        ):
            tokens = FluxTransformer2DModel.forward(
                self,
                hidden_states=pack(x).to(self.dtype),
                encoder_hidden_states=text,
                pooled_projections=cond["pooled"].to(self.dtype),
                timestep=sigma,
                guidance=guidance,
                img_ids=torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).flatten(0, 2),
                txt_ids=torch.zeros(text.shape[1], 3, device=x.device),
            ).sample
        return unpack(tokens, height).float()

    def schedule(self, scheduler: Any, steps: int, shape: Sequence[int]) -> dict[str, Any]:
        if scheduler.config.get("use_flow_sigmas"):  # such a scheduler spaces its own levels
            return {"mu": self.mu(scheduler.config, shape)}
        return super().schedule(scheduler, steps, shape)
