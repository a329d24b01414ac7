"""A diffusion decoder's network that predicts a Wiener filter: a gain for each bin of an STFT.

A network that outputs a waveform must cancel the noise sample by sample, and a small one leaves a
floor of it in quiet bins and pauses. A gain near 0 removes it whole. The filter works around the
codec's own output, as in ScoreDec (Wu et al., 2024, arXiv:2401.12160), and adds what that lacks.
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

_QUIET = 1e-5  # a bin's power, as a share of the data's mean
_LOUDEST_NOISE = 12.0  # a bin with more power holds data, whatever the network says
_LOG_UNIT = 4.0  # brings a log power near to unit size


class BandFilter(StftDenoiser):
    def __init__(self, c: StftConfig) -> None:
        super().__init__(c)
        values = 2 * c.channels * stft.count_bins(self.hop)  # two for each bin
        self.step = nn.Linear(TIME_FEATURES, c.width)
        self.levels = nn.Linear(values, c.width)
        self.blocks = nn.ModuleList(ConvNeXtBlock(c.width) for _ in range(c.depth))
        self.head = nn.Linear(c.width, values)
        self.nearby = nn.Sequential(
            nn.Conv2d(5, c.bin_width, 3, padding=1), nn.SiLU(), nn.Conv2d(c.bin_width, 2, 1)
        )
        for layer in (self.head, self.nearby[-1]):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.blocks)

    def forward(self, x: Tensor, t: Tensor, condition: Tensor) -> Tensor:
        """Predict the noise in `x` [B, C, T].

        Each bin of the data is taken as Gaussian around a multiple of the codec's. The blocks
        predict that multiple and the variance, and a small convolution corrects both by the nearest
        bins. The variance over the noise's power is the odds of Wiener's gain.
        """
        (data, noise), dtype = self.powers(t), self.step.weight.dtype
        snr = (data / noise)[..., None]  # of an average bin
        spectrum = stft.analyse(x.float() / noise.sqrt(), self.hop)  # the noise has the power 1
        coded = stft.analyse(condition[..., : x.shape[-1]].float() / self.deviation, self.hop)
        level = (stft.power(coded) + _QUIET).log() / _LOG_UNIT
        coded = coded * snr.sqrt()
        seen, missed = (stft.power(z).log1p() / _LOG_UNIT for z in (spectrum, spectrum - coded))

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
        share = share / (1 + share * F.relu(stft.power(rest) - _LOUDEST_NOISE) / 4)
        return stft.synthesise(rest * share, self.hop, x.shape[-1])
