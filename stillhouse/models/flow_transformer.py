"""What the flow transformers of diffusers' image pipelines share: their schedules and patches."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..base.condition import Condition
from ..base.errors import UserError
from .adapted import AdaptedConfig, arguments
from .base import Denoiser
from .flow_family import euler_scheduler

_PROJECTIONS = (
    *("to_q", "to_k", "to_v", "to_out.0"),
    *("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"),
)


def pack(x: Tensor) -> Tensor:
    """Turn latents [B, C, H, W] into a token for each patch of 2x2."""
    return rearrange(x, "b c (h p) (w q) -> b (h w) (c p q)", p=2, q=2)


def unpack(tokens: Tensor, height: int) -> Tensor:
    return rearrange(tokens, "b (h w) (c p q) -> b c (h p) (w q)", h=height // 2, p=2, q=2)


class FlowTransformer(Denoiser):
    """A transformer of diffusers that takes a text, and was trained on the flow's own path."""

    config: Any
    dtype: torch.dtype
    size_multiple: int = 2  # the side of a patch

    null_is_empty_prompt = True
    guides_below_one = False
    max_shift = 1.15  # the stock pipeline's, for a scheduler without that key

    def adapt(self, kind: Any, settings: AdaptedConfig) -> None:
        """Construct diffusers' class `kind`, of which this network is a subclass."""
        kind.__init__(self, **arguments(kind, settings.network))
        self._released = settings.scheduler
        self.last_timestep = settings.scheduler.get("num_train_timesteps", 1000)  # at sigma = 1
        layers = [name for name, _ in self.named_modules()]
        self.lora_targets = tuple(p for p in _PROJECTIONS if any(n.endswith(p) for n in layers))

    def check_patches(self, x: Tensor, most: Sequence[int], key: str) -> None:
        """Refuse latents with more rows or columns of patches than the config's `key` allows."""
        limits = [count * self.size_multiple for count in most]
        if any(side > limit for side, limit in zip(x.shape[2:], limits, strict=True)):
            raise UserError(
                f"This size is too large: its latents are {list(x.shape[2:])}, and the model's "
                f"{key} allows at most {limits}."
            )

    def stock_output(self, x: Tensor, timestep: Tensor, cond: Condition) -> Tensor:
        return super().stock_output(x, timestep * (1000 / self.last_timestep), cond)

    def levels(self, steps: int, shape: Sequence[int]) -> list[float]:
        """The levels of Euler's steps in the stock pipeline, with the released shift."""
        if steps == 1:
            return [1.0]  # which a scheduler's terminal stretch would divide by zero
        scheduler = euler_scheduler(self._released)
        scheduler.set_timesteps(steps, **self.schedule(scheduler, steps, shape))
        return list(scheduler.sigmas[:-1].tolist())

    def schedule(self, scheduler: Any, steps: int, shape: Sequence[int]) -> dict[str, Any]:
        return {"sigmas": np.linspace(1, 1 / steps, steps), "mu": self.mu(scheduler.config, shape)}

    def mu(self, scheduler: Mapping[str, Any], shape: Sequence[int]) -> float:
        """The logarithm of a dynamic shift, which is linear in the number of tokens."""
        few, many = (
            scheduler.get("base_image_seq_len", 256),
            scheduler.get("max_image_seq_len", 4096),
        )
        low, high = scheduler.get("base_shift", 0.5), scheduler.get("max_shift", self.max_shift)
        share = (math.prod(shape[1:]) / self.size_multiple**2 - few) / (many - few)
        return float(low + share * (high - low))


class PackedTransformer(FlowTransformer):
    """A transformer whose stock pipeline keeps its latents packed from step to step."""

    def later_noise(self, noise: Tensor) -> Tensor:
        return unpack(noise.view(len(noise), -1, self.config.in_channels), noise.shape[-2])
