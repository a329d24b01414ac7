"""The base of the networks that each generate one band of a diffusion decoder."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...base.schema import Count, Decay, Natural, NonNegative, Positive
from .bands import Equaliser, split_bands
from .codec import Codec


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


@dataclass(frozen=True, kw_only=True)
class BandConfig:
    sample_rate: Count
    channels: Count
    codec_dimension: Count
    codec_hop: Count
    n_bands: Count
    idx_band: Natural
    equaliser_bands: Count
    equaliser_power: NonNegative  # 0: there is none
    schedule: NoiseSchedule
    codebooks: Count | None = None  # the first so many; None: all


class BandDenoiser(nn.Module):
    """Predicts the noise in x = sqrt(alpha_bar) data + sqrt(1 - alpha_bar) noise."""

    alpha_bars: Tensor
    deviation: Tensor  # of the data
    takes_codecs_levels = True  # its samples' bands are scaled to those of the codec's output

    def __init__(self, c: BandConfig) -> None:
        super().__init__()
        self.config, self.sample_rate, self.channels = c, c.sample_rate, c.channels
        self.equaliser = None
        if c.equaliser_power:
            self.equaliser = Equaliser(c.sample_rate, c.equaliser_bands, c.equaliser_power)
        self.register_buffer("alpha_bars", c.schedule.alpha_bars(), persistent=False)
        self.register_buffer("deviation", torch.ones(()))

    def repeated_blocks(self) -> Sequence[nn.Module]:
        raise NotImplementedError

    def target(self, wav: Tensor) -> Tensor:
        """The part of a waveform that this model generates."""
        wav = self.equaliser(wav) if self.equaliser else wav
        return split_bands(wav, self.sample_rate, self.config.n_bands)[self.config.idx_band]

    def target_shape(self, length: int) -> tuple[int, int]:
        """The shape of one `target` of `length` samples."""
        return self.channels, length

    def restored(self, sample: Tensor, condition: Tensor) -> Tensor:
        """The band's waveform, from a generated `target`."""
        return self.equaliser.inverse(sample) if self.equaliser else sample

    def powers(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The powers of the data and of the noise at the steps `t` [B], each [B, 1, 1]."""
        alpha_bar = self.alpha_bars[t].view(-1, 1, 1)
        return alpha_bar.float() * self.deviation.square(), (1 - alpha_bar).float()

    def condition_on(self, codec: Codec, codes: Tensor) -> Tensor:
        """What `forward` is told of the codes: by default, their latents [B, D, frames]."""
        return codec.embed(codes)

    def forward(self, x: Tensor, t: Tensor, condition: Tensor, /) -> Tensor:
        """Predict the noise in `x` [B, C, T] at the steps `t` [B]."""
        raise NotImplementedError
