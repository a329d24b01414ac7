"""The network of one band of a diffusion decoder (San Roman et al., 2023, arXiv:2308.02560)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...base.schema import Count
from ..audio.band_denoiser import BandConfig, BandDenoiser
from ..layers import TIME_FEATURES, time_features


@dataclass(frozen=True, kw_only=True)
class BandUNetConfig(BandConfig):
    widths: tuple[Count, ...]
    stride: Count

    def __post_init__(self) -> None:
        if not self.widths or self.stride % 2:
            raise ValueError("model.widths must not be empty, and model.stride must be even.")


class Residual(nn.Module):
    """Two convolutions, between which the step and the codec's latents scale and shift."""

    def __init__(self, width: int, condition: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv1d(width, width, 3, padding=1) for _ in range(2))
        self.modulation = nn.Conv1d(condition, 2 * width, 1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor, condition: Tensor, frame_of: Tensor) -> Tensor:
        scale, shift = self.modulation(condition).index_select(2, frame_of).chunk(2, dim=1)
        hidden = torch.addcmul(shift, self.first(F.silu(x)), 1 + scale)
        out: Tensor = self.second(F.silu(hidden))
        return x + out


class BandUNet(BandDenoiser):
    Settings = BandUNetConfig
    config: BandUNetConfig

    def __init__(self, c: BandUNetConfig) -> None:
        super().__init__(c)
        sizes, width = list(pairwise([c.channels, *c.widths])), c.widths[-1]
        shape = (2 * c.stride, c.stride, c.stride // 2)  # the kernel, the stride and the padding
        self.step = nn.Linear(TIME_FEATURES, width)
        self.latents = nn.Conv1d(c.codec_dimension, width, 3, padding=1)
        self.condition = nn.Sequential(nn.SiLU(), nn.Conv1d(width, width, 3, padding=1), nn.SiLU())
        self.downs = nn.ModuleList(nn.Conv1d(a, b, *shape) for a, b in sizes)
        self.ups = nn.ModuleList(nn.ConvTranspose1d(b, a, *shape) for a, b in sizes)
        self.down_blocks, self.up_blocks = (
            nn.ModuleList(Residual(each, width) for each in c.widths) for _ in range(2)
        )

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return [*self.down_blocks, *self.up_blocks]

    def forward(self, x: Tensor, t: Tensor, latents: Tensor) -> Tensor:
        """Predict the noise in `x` [B, C, T], given the codec's `latents` [B, D, frames].

        The network sees an input of unit size, and corrects the best linear guess by an output of
        unit size (Karras et al., 2022, arXiv:2206.00364).
        """
        c, (data, noise), dtype = self.config, self.powers(t), self.step.weight.dtype
        step = self.step(time_features(t / len(self.alpha_bars)).to(dtype))[..., None]
        condition = self.condition(step + self.latents(latents.to(dtype)))
        unit = x / (data + noise).sqrt()
        h, skips = F.pad(unit, (0, -x.shape[-1] % c.stride ** len(c.widths))).to(dtype), []
        for level, (down, block) in enumerate(zip(self.downs, self.down_blocks, strict=True), 1):
            h = down(h)
            middles = (2 * torch.arange(h.shape[-1], device=h.device) + 1) * c.stride**level // 2
            frame_of = (middles // c.codec_hop).clamp_max(latents.shape[-1] - 1)
            skips.append((h := block(h, condition, frame_of), frame_of))
        h = torch.zeros_like(h)
        for up, block in zip(self.ups[::-1], self.up_blocks[::-1], strict=True):
            skip, frame_of = skips.pop()
            h = up(block(h + skip, condition, frame_of))
        correction = h[..., : x.shape[-1]].float()
        return (noise.sqrt() * unit + data.sqrt() * correction) / (data + noise).sqrt()
