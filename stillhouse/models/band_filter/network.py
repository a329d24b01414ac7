"""A diffusion decoder's network that predicts a Wiener filter: a gain for each bin of an STFT.

A network that outputs a waveform must cancel the noise sample by sample, and a small one leaves a
floor of it in quiet bins and pauses. A gain near 0 removes it whole. The filter works around the
codec's own output, as in ScoreDec (Wu et al., 2024, arXiv:2401.12160), and adds what that lacks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...base.schema import Count
from ..audio.band_denoiser import BandConfig, BandDenoiser
from ..audio.codec import Codec
from ..dit.network import TIME_FEATURES, time_features
from ..spectral.network import Block

_OVERLAP = 4  # hops in a window
_QUIET = 1e-5  # a bin's power, as a share of the data's mean
_LOUDEST_NOISE = 12.0  # a bin with more power holds data, whatever the network says
_LOG_UNIT = 4.0  # brings a log power near to unit size


@dataclass(frozen=True, kw_only=True)
class BandFilterConfig(BandConfig):
    frame_rate: Count
    width: Count
    depth: Count
    bin_width: Count


class BandFilter(BandDenoiser):
    Settings = BandFilterConfig
    config: BandFilterConfig

    def __init__(self, c: BandFilterConfig) -> None:
        super().__init__(c)
        self.hop = max(round(c.sample_rate / c.frame_rate), 1)
        values = 2 * c.channels * (_OVERLAP * self.hop // 2 + 1)  # two for each bin
        self.step = nn.Linear(TIME_FEATURES, c.width)
        self.levels = nn.Linear(values, c.width)
        self.blocks = nn.ModuleList(Block(c.width) for _ in range(c.depth))
        self.head = nn.Linear(c.width, values)
        self.nearby = nn.Sequential(
            nn.Conv2d(5, c.bin_width, 3, padding=1), nn.SiLU(), nn.Conv2d(c.bin_width, 2, 1)
        )
        for layer in (self.head, self.nearby[-1]):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.blocks)

    def condition_on(self, codec: Codec, codes: Tensor) -> Tensor:
        """This band of the codec's own output: [B, C, at least T]."""
        return self.target(codec.decode(codes))

    def forward(self, x: Tensor, t: Tensor, condition: Tensor) -> Tensor:
        """Predict the noise in `x` [B, C, T].

        Each bin of the data is taken as Gaussian around a multiple of the codec's. The blocks
        predict that multiple and the variance, and a small convolution corrects both by the nearest
        bins. The variance over the noise's power is the odds of Wiener's gain.
        """
        (data, noise), dtype = self.powers(t), self.step.weight.dtype
        snr = (data / noise)[..., None]  # of an average bin
        spectrum = self._analyse(x.float() / noise.sqrt())  # in which the noise has the power 1
        coded = self._analyse(condition[..., : x.shape[-1]].float() / self.deviation)
        level = (_power(coded) + _QUIET).log() / _LOG_UNIT
        coded = coded * snr.sqrt()
        seen, missed = (_power(z).log1p() / _LOG_UNIT for z in (spectrum, spectrum - coded))

        h = self.levels(rearrange([level, seen], "z b c t f -> b t (z c f)").to(dtype))
        h = h + self.step(time_features(t / len(self.alpha_bars)).to(dtype))[:, None]
        for block in self.blocks:
            h = block(h)
        out = rearrange(self.head(h), "b t (z c f) -> z b c t f", z=2, c=self.channels).float()
        expected = level + snr.log() / _LOG_UNIT  # the codec's own power, over the noise's
        parts = [(expected + out[1]).tanh(), expected.tanh(), seen, seen.tanh(), missed.tanh()]
        local = self.nearby(torch.stack(parts, dim=-1).flatten(0, 1).permute(0, 3, 1, 2).to(dtype))
        multiple, variance = out + local.transpose(0, 1).reshape_as(out)

        rest = spectrum - (1 + multiple) * coded
        share = torch.sigmoid(-_LOG_UNIT * (expected + variance))  # of the noise: 1 minus the gain
        share = share / (1 + share * F.relu(_power(rest) - _LOUDEST_NOISE) / 4)
        return self._synthesise(rest * share, x.shape[-1])

    def _window(self, device: torch.device) -> Tensor:
        """A Hann window of unit norm."""
        return F.normalize(torch.hann_window(_OVERLAP * self.hop, device=device), dim=0)

    def _analyse(self, wav: Tensor) -> Tensor:
        """The STFT [B, C, frames, bins] of `wav` [B, C, T], whose frame n is centred on n hops."""
        window, half = self._window(wav.device), _OVERLAP * self.hop // 2
        frames = F.pad(wav, (half, half + -wav.shape[-1] % self.hop)).unfold(-1, 2 * half, self.hop)
        spectrum: Tensor = torch.fft.rfft(frames * window)
        return spectrum

    def _synthesise(self, spectrum: Tensor, length: int) -> Tensor:
        """The inverse of `_analyse`. torch's own waits for the device, to check the window."""
        window, half = self._window(spectrum.device), _OVERLAP * self.hop // 2

        def overlapped(frames: Tensor) -> Tensor:
            parts = frames.unflatten(-1, (_OVERLAP, self.hop)).unbind(-2)
            shifted = (F.pad(part, (0, 0, n, _OVERLAP - 1 - n)) for n, part in enumerate(parts))
            return torch.stack(list(shifted)).sum(dim=0).flatten(-2)[..., half : half + length]

        frames = torch.fft.irfft(spectrum) * window
        return overlapped(frames) / overlapped(window.square().expand(frames.shape[-2], -1))


def _power(spectrum: Tensor) -> Tensor:
    return torch.view_as_real(spectrum).square().sum(dim=-1)
