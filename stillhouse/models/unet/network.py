"""UNets that predict noise or v on a variance-preserving path: DDPM and Stable Diffusion.

Their x_t = a data + b noise, with a^2 + b^2 = 1, is the flow's x at sigma = b / (a + b), scaled by
a + b. In these terms an Euler step is a DDIM step (Song et al., 2021, arXiv:2010.02502).
"""

import inspect
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import torch
from diffusers import DDIMScheduler, UNet2DConditionModel, UNet2DModel
from torch import Tensor, nn

from ...base.condition import Condition
from ..adapted import AdaptedConfig, arguments, tapping
from ..other_path import OtherPathDenoiser


class VPDenoiser(OtherPathDenoiser):
    config: Any
    dtype: torch.dtype
    down_blocks: nn.ModuleList
    mid_block: nn.Module | None
    up_blocks: nn.ModuleList
    sigmas: Tensor  # [T], of each timestep

    lora_targets = ("to_q", "to_k", "to_v", "to_out.0")
    addition_embed_type: str | None = None  # that its config must have

    def adapt(self, settings: AdaptedConfig) -> None:
        config = self.config
        if not settings.scheduler.keys() & {"beta_schedule", "trained_betas"}:
            raise ValueError("its scheduler has no betas, so it is not on DDPM's kind of path.")
        self.ddim = DDIMScheduler(**arguments(DDIMScheduler, settings.scheduler))
        if self.ddim.config.prediction_type not in ("epsilon", "v_prediction"):
            raise ValueError(f"it predicts {self.ddim.config.prediction_type!r}, not noise or v.")
        if config.in_channels != config.out_channels:
            raise ValueError("its input and output channels differ (inpainting, or a variance).")
        if (added := config.get("addition_embed_type")) != self.addition_embed_type:
            raise ValueError(f"its addition_embed_type is {added!r}, which its pipeline lacks.")
        for key in ("num_class_embeds", "class_embed_type"):
            if config.get(key):
                raise ValueError(f"its {key} is set, and no such condition is supported.")
        if config.get("time_cond_proj_dim") or config.time_embedding_type == "learned":
            raise ValueError("its time embedding takes more, or less, than a real number.")
        size = settings.size or config.sample_size or 32
        self.shape = (config.in_channels, *([size] * 2 if isinstance(size, int) else size))
        self.size_multiple = 2 ** (len(config.block_out_channels) - 1)
        self.feature_width, self.feature_count = config.block_out_channels[-1], 1
        squares = self.ddim.alphas_cumprod.double()
        a, b = squares.sqrt(), (1 - squares).sqrt()
        self.register_buffer("sigmas", (b / (a + b)).float(), persistent=False)
        self._levels: list[float] = self.sigmas.tolist()

    def predict(self, x: Tensor, t: Tensor, cond: Condition) -> Tensor:
        raise NotImplementedError

    def forward(
        self,
        x: Tensor,
        sigma: Tensor,
        cond: Condition,
        *,
        features: list[Tensor] | None = None,
        stock: bool = False,
    ) -> Tensor:
        """Predict the velocity. Above the last timestep's level, it answers as for that level.

        With `stock` nothing is converted: it takes x_t and timesteps, and gives noise or v.
        """
        if stock:
            return self.predict(x, sigma, cond).float()
        s = sigma.float().view(-1, 1, 1, 1)
        x_t = x / torch.hypot(s, 1 - s)
        with tapping([self.mid_block or self.up_blocks[0]], features, self._tokens):
            out = self.predict(x_t, self.timestep(sigma.float()), cond).float()
        known = s.clamp_max(self._levels[-1])
        a, b = (part / torch.hypot(known, 1 - known) for part in (1 - known, known))
        if self.ddim.config.prediction_type == "epsilon":
            data, noise = (x_t - b * out) / a, out
        else:
            data, noise = a * x_t - b * out, b * x_t + a * out
        return torch.where(s > known, (x - data) / s.clamp_min(self._levels[-1]), noise - data)

    def timestep(self, sigma: Tensor) -> Tensor:
        """The timestep of `sigma`, interpolated between two of the schedule's."""
        above = torch.searchsorted(self.sigmas, sigma.contiguous()).clamp(1, len(self.sigmas) - 1)
        low, high = self.sigmas[above - 1], self.sigmas[above]
        return above - 1 + ((sigma - low) / (high - low)).clamp(0, 1)

    def nearest_timestep(self, sigma: float) -> int:
        return min(range(len(self._levels)), key=lambda t: abs(self._levels[t] - sigma))

    def nearest_level(self, sigma: float) -> float:
        return self._levels[self.nearest_timestep(sigma)]

    def levels(self, steps: int, shape: Sequence[int]) -> list[float]:
        self.ddim.set_timesteps(min(steps, len(self._levels) - self.ddim.config.steps_offset))
        return [self._levels[t] for t in self.ddim.timesteps]

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return [*self.down_blocks, *filter(None, [self.mid_block]), *self.up_blocks]

    def _tokens(self, maps: Tensor) -> Tensor:
        return maps.flatten(2).transpose(1, 2)


class UNet(VPDenoiser, UNet2DModel):  # type: ignore[misc]
    def __init__(self, settings: AdaptedConfig) -> None:
        UNet2DModel.__init__(self, **arguments(UNet2DModel, settings.network))
        self.adapt(settings)

    def predict(self, x: Tensor, t: Tensor, cond: Condition) -> Tensor:
        out: Tensor = UNet2DModel.forward(self, x.to(self.dtype), t).sample
        return out

    def set_timesteps(
        self, scheduler: Any, steps: int, shape: Sequence[int], device: torch.device
    ) -> None:
        super().set_timesteps(scheduler, steps, shape, device)
        # That pipeline scales no input, and always passes a generator.
        takes = inspect.signature(scheduler.step).parameters
        if scheduler.init_noise_sigma != 1 or "generator" not in takes:
            raise ValueError("diffusers' DDPMPipeline cannot run it either.")


class TextUNet(VPDenoiser, UNet2DConditionModel):  # type: ignore[misc]
    """Stable Diffusion's UNet. It attends to padding too, as it was trained to."""

    null_is_empty_prompt = True
    step_options = MappingProxyType({"eta": 0.0})

    def __init__(self, settings: AdaptedConfig) -> None:
        UNet2DConditionModel.__init__(self, **arguments(UNet2DConditionModel, settings.network))
        self.adapt(settings)
        self.text_width = self.config.encoder_hid_dim or self.config.cross_attention_dim

    def predict(self, x: Tensor, t: Tensor, cond: Condition) -> Tensor:
        x, text = x.to(self.dtype), cond["text"].to(self.dtype)
        out: Tensor = UNet2DConditionModel.forward(self, x, t, text).sample
        return out
