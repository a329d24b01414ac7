"""Qwen-Image's transformer, on latents [B, 16, H, W] that it packs in patches of 2x2."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, QwenImageTransformer2DModel
from einops import rearrange
from torch import Tensor, nn

from ...base.condition import Condition
from ..adapted import AdaptedConfig, arguments, tapping
from ..base import Denoiser

_RELEASED_SIZE = (128, 128)  # 1024 pixels
_SHIFT_BY_TOKENS = {  # the stock pipeline's, for a scheduler without these keys
    **{"base_image_seq_len": 256, "base_shift": 0.5},
    **{"max_image_seq_len": 4096, "max_shift": 1.15},
}


def pack(x: Tensor) -> Tensor:
    return rearrange(x, "b c (h p) (w q) -> b (h w) (c p q)", p=2, q=2)


def unpack(tokens: Tensor, height: int) -> Tensor:
    return rearrange(tokens, "b (h w) (c p q) -> b c (h p) (w q)", h=height // 2, p=2, q=2)


class QwenImage(Denoiser, QwenImageTransformer2DModel):  # type: ignore[misc]
    config: Any
    dtype: torch.dtype
    inner_dim: int
    transformer_blocks: nn.ModuleList

    null_is_empty_prompt = True
    size_multiple = 2
    lora_targets = (
        *("to_q", "to_k", "to_v", "to_out.0"),
        *("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"),
    )

    def __init__(self, settings: AdaptedConfig) -> None:
        kind = QwenImageTransformer2DModel
        kind.__init__(self, **arguments(kind, settings.network))
        self.shape = (self.config.in_channels // 4, *(settings.size or _RELEASED_SIZE))
        self.text_width = self.config.joint_attention_dim
        self.feature_width, self.feature_count = self.inner_dim, self.config.num_layers
        self._schedule = arguments(FlowMatchEulerDiscreteScheduler, settings.scheduler)

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        count, _, height, width = x.shape
        with tapping(self.repeated_blocks(), features, lambda streams: streams[1]):
            tokens = QwenImageTransformer2DModel.forward(
                self,
                hidden_states=pack(x).to(self.dtype),
                encoder_hidden_states=cond["text"].to(self.dtype),
                encoder_hidden_states_mask=cond["text_mask"],
                timestep=sigma,
                img_shapes=[[(1, height // 2, width // 2)]] * count,
            ).sample
        return unpack(tokens, height).float()

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.transformer_blocks)

    def guide(self, with_cond: Tensor, without: Tensor, w: float) -> Tensor:
        """Guide as the stock pipeline does: each token keeps its conditional velocity's length."""
        tokens = pack(super().guide(with_cond, without, w))
        lengths = [t.norm(dim=-1, keepdim=True) for t in (pack(with_cond), tokens)]
        return unpack(tokens * lengths[0] / lengths[1].clamp_min(1e-12), with_cond.shape[-2])

    def later_noise(self, noise: Tensor) -> Tensor:
        return unpack(noise.view(len(noise), -1, self.config.in_channels), noise.shape[-2])

    def levels(self, steps: int, shape: Sequence[int]) -> list[float]:
        """The stock scheduler's levels, whose shift grows with the number of tokens."""
        if steps == 1:
            return [1.0]  # which the scheduler's terminal stretch would divide by zero
        scheduler = FlowMatchEulerDiscreteScheduler(**self._schedule)
        scheduler.set_timesteps(**self.schedule(scheduler, steps, shape))
        return list(scheduler.sigmas[:-1].tolist())

    def schedule(self, scheduler: Any, steps: int, shape: Sequence[int]) -> dict[str, Any]:
        c, tokens = _SHIFT_BY_TOKENS | dict(scheduler.config), math.prod(shape[1:]) / 4
        share = (tokens - c["base_image_seq_len"]) / (
            c["max_image_seq_len"] - c["base_image_seq_len"]
        )
        mu = c["base_shift"] + share * (c["max_shift"] - c["base_shift"])
        return {"sigmas": np.linspace(1, 1 / steps, steps), "mu": mu}
