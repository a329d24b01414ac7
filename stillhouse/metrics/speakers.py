"""Embeddings of a voice, whose cosine says how alike two speakers are."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.audio.files import converted
from ..losses.spectra import MelConfig
from .embedders import Embedder, Pretrained

_SHORTEST_S = 0.5  # an x-vector's convolutions need a third of a second
_RATE = 8000  # the telephone's band, which any recording of speech has
_BANDS = MelConfig(sample_rate=_RATE, n_mels=40, f_min=100, f_max=3400, n_fft=256, hop_length=80)
_COEFFICIENTS = 24
_LOUD = 1e-2  # the least power of a frame of speech, as a share of the loudest frame's


class XVectors(Pretrained):
    """A speaker verification model's embedding, of every 30 seconds."""

    window_s = 30

    def rows(self, inputs: Any, seconds: float) -> Tensor:
        wav, least = inputs.input_values, round(_SHORTEST_S * self.extractor.sampling_rate)
        row: Tensor = self.model(F.pad(wav, (0, max(least - wav.shape[1], 0)))).embeddings
        return row


class MeanCepstrum:
    """The mean MFCCs of a recording's loud frames. It needs no weights, and hears the room too."""

    name = "mfcc"

    def __call__(self, wav: Tensor, sample_rate: int) -> Tensor:
        mono = converted(wav.float(), sample_rate, _RATE, 1)
        mono = F.pad(mono, (0, max(_BANDS.n_fft - mono.shape[1], 0)))
        mono = mono / mono.abs().max().clamp_min(1e-8)
        power = _BANDS.power(mono[None], _BANDS.n_fft, _BANDS.hop_length, _BANDS.n_fft)[0]
        loud = power.sum(dim=0) >= _LOUD * power.sum(dim=0).max()
        spectrum = _BANDS.log(power[:, loud]).mean(dim=1).double()
        # The first coefficients are the loudness and the microphone's tilt. The later ones shrink
        # as 1 / order, which is undone so that all count alike.
        order = torch.arange(2.0, _COEFFICIENTS, dtype=torch.float64)[:, None]
        centres = (torch.arange(len(spectrum)) + 0.5) / len(spectrum)
        return ((order * torch.cos(torch.pi * order * centres)) @ (spectrum - spectrum.mean()))[
            None
        ]


def voice_of(embed: Embedder, wav: Tensor, sample_rate: int) -> Tensor:
    """A recording's voice as a unit vector [D], so that a dot product is the cosine."""
    return F.normalize(embed(wav, sample_rate).mean(dim=0), dim=0)
