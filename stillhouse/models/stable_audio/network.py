"""Stable Audio Open's transformer (Evans et al., 2024, arXiv:2407.14358).

Its scheduler has x = data + s noise, with EDM's preconditioning (Karras et al., 2022,
arXiv:2206.00364). That is the flow's x at sigma = s / (1 + s), scaled by 1 + s.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import StableAudioDiTModel
from diffusers.models.embeddings import get_1d_rotary_pos_embed
from torch import Tensor

from ...base.condition import Condition
from ...base.schema import Count
from ..adapted import arguments, tapping
from ..other_path import OtherPathDenoiser

# By scheduler: its defaults for the keys below.
_SCHEDULERS = {
    "CosineDPMSolverMultistepScheduler": (0.3, 500.0, 1.0, "v_prediction"),
    "EDMDPMSolverMultistepScheduler": (0.002, 80.0, 0.5, "epsilon"),
    "EDMEulerScheduler": (0.002, 80.0, 0.5, "epsilon"),
}
_SCHEDULER_KEYS = ("sigma_min", "sigma_max", "sigma_data", "prediction_type")


@dataclass(frozen=True)
class StableAudioConfig:
    network: dict[str, Any]  # the config.json of diffusers' model
    scheduler: dict[str, Any]  # and that of its scheduler
    scheduler_class: str
    lengths: tuple[Count] | None = None  # its window, in frames; None is the released model's


class StableAudio(OtherPathDenoiser, StableAudioDiTModel):  # type: ignore[misc]
    Settings = StableAudioConfig
    config: Any
    dtype: torch.dtype
    inner_dim: int
    rotations: Tensor

    lora_targets = ("to_q", "to_k", "to_v", "to_out.0")
    time_embedding_name = "timestep_proj"
    guides_below_one = False
    size_multiple = 1

    def __init__(self, settings: StableAudioConfig) -> None:
        StableAudioDiTModel.__init__(self, **arguments(StableAudioDiTModel, settings.network))
        config = self.config
        if settings.scheduler_class not in _SCHEDULERS:
            raise ValueError(f"its scheduler is none of {', '.join(_SCHEDULERS)}.")
        if config.in_channels != config.out_channels:
            raise ValueError("its input and output channels differ.")
        usual = zip(_SCHEDULER_KEYS, _SCHEDULERS[settings.scheduler_class], strict=True)
        *self._range, self._data, prediction = (settings.scheduler.get(*each) for each in usual)
        self._sign = 1 if prediction == "v_prediction" else -1
        self._by_angle = settings.scheduler_class.startswith("Cosine")
        self.lengths = settings.lengths or (int(config.sample_size),)
        self.shape, self.text_width = (
            (config.in_channels, *self.lengths),
            config.cross_attention_input_dim,
        )
        self.other_conditions = {"seconds": (2, self.text_width)}
        self.feature_width, self.feature_count = self.inner_dim, config.num_layers
        rotations = get_1d_rotary_pos_embed(
            config.attention_head_dim // 2,
            1 + self.lengths[0],  # the first token holds the timestep and the seconds
            use_real=True,
            repeat_interleave_real=False,
        )
        self.register_buffer("rotations", torch.stack(rotations), persistent=False)

    def forward(
        self,
        x: Tensor,
        sigma: Tensor,
        cond: Condition,
        *,
        features: list[Tensor] | None = None,
        stock: bool = False,
    ) -> Tensor:
        """Predict the velocity. With `stock`, it takes and gives what the scheduler does."""
        if stock:
            return self._predict(x, sigma, cond)
        s = sigma.float().view(-1, 1, 1)
        size = torch.hypot(s, (1 - s) * self._data)  # of x, for data of the scheduler's deviation
        with tapping(self.repeated_blocks(), features, lambda tokens: tokens[:, 1:]):
            out = self._predict(x / size, self._timestep(sigma.float()), cond)
        skip: Tensor = x * (s - self._data**2 * (1 - s)) / size**2
        return skip + out * float(self._sign * self._data) / size

    def _predict(self, x: Tensor, timestep: Tensor, cond: Condition) -> Tensor:
        """Without a text, the seconds are left out of cross-attention too, as in the pipeline."""
        seconds, has_text = cond["seconds"], cond["text_mask"].any(dim=1).view(-1, 1, 1)
        output: Tensor = StableAudioDiTModel.forward(
            self,
            x.to(self.dtype),
            timestep,
            torch.cat([cond["text"], seconds * has_text], dim=1).to(self.dtype),
            seconds.flatten(1)[:, None].to(self.dtype),
            self.rotations.unbind(),
        ).sample
        return output.float()

    def _timestep(self, sigma: Tensor) -> Tensor:
        if self._by_angle:
            return torch.atan2(sigma, 1 - sigma) * 2 / math.pi
        return (sigma / (1 - sigma)).clamp(*self._range).log() / 4

    def unconditional(self, cond: Condition) -> Condition:
        return super().unconditional(cond).replace(seconds=cond["seconds"])

    def levels(self, steps: int, shape: Sequence[int]) -> list[float]:
        low, high = self._range
        scales = (high * (low / high) ** (n / max(steps - 1, 1)) for n in range(steps))
        return [s / (1 + s) for s in scales]
