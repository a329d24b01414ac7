"""The network of one band of a diffusion decoder (San Roman et al., 2023, arXiv:2308.02560)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...base.schema import Count, Decay, Natural, NonNegative, Positive
from ..audio.bands import Equaliser, split_bands
from ..dit.network import TIME_FEATURES, time_features


@dataclass(frozen=True)
class NoiseSchedule:
    beta_t0: Decay
    beta_t1: Decay
    beta_exp: Positive
    num_steps: Count

    def alpha_bars(self) -> Tensor:
        """The share of the signal's power that is left at each step: [num_steps], in float64."""
        low, high = (beta ** (1 / self.beta_exp) for beta in (self.beta_t0, self.beta_t1))
        betas = torch.linspace(low, high, self.num_steps, dtype=torch.float64) ** self.beta_exp
        return (1 - betas).cumprod(dim=0)


@dataclass(frozen=True)
class BandUNetConfig:
    sample_rate: Count
    channels: Count
    codec_dimension: Count
    codec_hop: Count
    widths: tuple[Count, ...]
    stride: Count
    n_bands: Count
    idx_band: Natural
    equaliser_bands: Count
    equaliser_power: NonNegative  # 0: there is none
    schedule: NoiseSchedule
    codebooks: Count | None = None  # the first so many; None: all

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


class BandUNet(nn.Module):
    """Predicts the noise in x = sqrt(alpha_bar) data + sqrt(1 - alpha_bar) noise."""

    Settings = BandUNetConfig
    alpha_bars: Tensor
    deviation: Tensor  # of the data

    def __init__(self, c: BandUNetConfig) -> None:
        super().__init__()
        self.config, self.sample_rate, self.channels = c, c.sample_rate, c.channels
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
        self.equaliser = None
        if c.equaliser_power:
            self.equaliser = Equaliser(c.sample_rate, c.equaliser_bands, c.equaliser_power)
        self.register_buffer("alpha_bars", c.schedule.alpha_bars(), persistent=False)
        self.register_buffer("deviation", torch.ones(()))

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return [*self.down_blocks, *self.up_blocks]

    def target(self, wav: Tensor) -> Tensor:
        """The part of a waveform that this model generates."""
        wav = self.equaliser(wav) if self.equaliser else wav
        return split_bands(wav, self.sample_rate, self.config.n_bands)[self.config.idx_band]

    def restored(self, band: Tensor) -> Tensor:
        return self.equaliser.inverse(band) if self.equaliser else band

    def powers(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The powers of the data and of the noise at the steps `t` [B], each [B, 1, 1]."""
        alpha_bar = self.alpha_bars[t].view(-1, 1, 1)
        return alpha_bar.float() * self.deviation.square(), (1 - alpha_bar).float()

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
