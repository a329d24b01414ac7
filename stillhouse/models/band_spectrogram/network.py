"""A diffusion decoder's network that generates log magnitudes, and leaves phases to Griffin-Lim.

A small network cannot keep a partial's phase coherent in a waveform, but in magnitudes a partial is
only a line. The network corrects the spectrogram of the codec's own output, as in ResGrad (Chen et
al., 2022, arXiv:2212.14518), and that output's phases start the search for the sample's.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..audio import stft
from ..audio.convnext import ConvNeXtBlock
from ..audio.stft_denoiser import StftConfig, StftDenoiser
from ..layers import TIME_FEATURES, time_features

_FLOOR = 3e-5  # a magnitude, near that of 16-bit rounding
_MIDDLE, _UNIT = -5.0, 2.0  # bring a log magnitude near to unit size
_MISSED = 0.5  # a codec's usual error, in those units
_PHASE_STEPS = 32  # of Griffin-Lim
_PATCH, _GUESSES = 2, 3  # frames that the blocks take as one, and their outputs for each bin


class Residual(nn.Module):
    """Two convolutions over time and frequency, between which the step scales and shifts."""

    def __init__(self, width: int, condition: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.modulation = nn.Linear(condition, 2 * width)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        scale, shift = self.modulation(step)[..., None, None].chunk(2, dim=1)
        out: Tensor = self.second(F.silu(self.first(F.silu(x)) * (1 + scale) + shift))
        return x + out


class BandSpectrogram(StftDenoiser):
    takes_codecs_levels = False  # it has learned to correct them

    def __init__(self, c: StftConfig) -> None:
        super().__init__(c)
        self.bins, near = stft.count_bins(self.hop), c.bin_width
        self.step = nn.Sequential(nn.Linear(TIME_FEATURES, c.width), nn.SiLU())
        self.levels = nn.Linear(2 * _PATCH * self.bins, c.width)
        self.blocks = nn.ModuleList(ConvNeXtBlock(c.width) for _ in range(c.depth))
        self.head = nn.Linear(c.width, _GUESSES * _PATCH * self.bins)
        self.first = nn.Conv2d(2 + _GUESSES, near, 3, padding=1)
        self.down = nn.Conv2d(near, 2 * near, 3, stride=2, padding=1)
        self.coarse, self.fine = Residual(2 * near, c.width), Residual(near, c.width)
        self.up = nn.ConvTranspose2d(2 * near, near, 2, stride=2)
        self.last = nn.Conv2d(near, 1, 1)
        for parameter in (*self.head.parameters(), *self.last.parameters()):
            nn.init.zeros_(parameter)

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.blocks)

    def powers(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The powers of what the codec has missed, which is all that is unknown, and of noise."""
        noise = super().powers(t)[1]
        return (1 - noise) * _MISSED**2, noise

    def target(self, wav: Tensor) -> Tensor:
        """The band's log magnitudes: [B, C, frames x bins]."""
        return self._levels(super().target(wav)).flatten(2)

    def target_shape(self, length: int) -> tuple[int, int]:
        return self.channels, stft.count_frames(length, self.hop) * self.bins

    def restored(self, sample: Tensor, condition: Tensor) -> Tensor:
        levels = sample.float().unflatten(2, (-1, self.bins))
        magnitudes = F.relu((levels * _UNIT + _MIDDLE).exp() - _FLOOR)
        band = stft.with_magnitudes(condition, magnitudes, self.hop, _PHASE_STEPS)
        return super().restored(band, condition)

    def forward(self, x: Tensor, t: Tensor, condition: Tensor) -> Tensor:
        """Predict the noise in `x`, which is a noised `target`.

        The network sees how far `x` is from the codec's levels, at unit size, and corrects the best
        linear guess by an output of unit size (Karras et al., 2022, arXiv:2206.00364).
        """
        (missed, noise), dtype = self.powers(t), self.first.weight.dtype
        coded = self._levels(condition).flatten(2)[..., : x.shape[2]]
        unit = (x - (1 - noise).sqrt() * coded) / (missed + noise).sqrt()
        seen = rearrange([unit, coded], "z b c (t f) -> (b c) t f z", f=self.bins).to(dtype)
        step = self.step(time_features(t / len(self.alpha_bars)).to(dtype))
        step = step.repeat_interleave(self.channels, dim=0)
        guesses = self._from_whole_frames(seen, step)
        details = self._from_nearby_bins(torch.cat([seen, guesses], dim=-1), step)
        correction = (guesses[..., 0] + details).reshape_as(x).float()
        return (noise.sqrt() * unit + missed.sqrt() * correction) / (missed + noise).sqrt()

    def _from_whole_frames(self, seen: Tensor, step: Tensor) -> Tensor:
        """Guesses for each bin of `seen` [B, frames, bins, 2]. Formants and pitch span all bins."""
        whole = F.pad(seen.flatten(2), (0, 0, 0, -seen.shape[1] % _PATCH))
        h = self.levels(rearrange(whole, "b (t p) v -> b t (p v)", p=_PATCH)) + step[:, None]
        for block in self.blocks:
            h = block(h)
        guesses: Tensor = self.head(h).view(len(seen), -1, self.bins, _GUESSES)
        return guesses[:, : seen.shape[1]]

    def _from_nearby_bins(self, values: Tensor, step: Tensor) -> Tensor:
        """A U-Net of two levels, from [B, frames, bins, D] to [B, frames, bins]."""
        h = self.first(values.permute(0, 3, 1, 2))
        h = h + self.up(self.coarse(self.down(h), step))[..., : h.shape[2], : h.shape[3]]
        out: Tensor = self.last(self.fine(h, step))
        return out[:, 0]

    def _levels(self, wav: Tensor) -> Tensor:
        magnitudes = stft.power(stft.analyse(wav.float(), self.hop)).sqrt()
        return ((magnitudes + _FLOOR).log() - _MIDDLE) / _UNIT
