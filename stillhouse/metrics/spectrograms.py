"""Features of any sound that need no model: its mel spectrogram, made coarse."""

import torch.nn.functional as F
from torch import Tensor

from ..losses.spectra import MelConfig

_BANDS, _TIMES = 24, 4
_WINDOW_S, _FLOOR = 0.064, 1e-4


def coarse_spectrogram(wavs: Tensor, sample_rate: int) -> Tensor:
    """The mean log power in each band and quarter of the clips `wavs` [B, C, T]: [B, D]."""
    size = round(_WINDOW_S * sample_rate)
    mel = MelConfig(
        sample_rate=sample_rate, n_fft=size, hop_length=size // 4, n_mels=_BANDS, floor_level=_FLOOR
    )
    mono = F.pad(wavs.float().mean(dim=1), (0, max(size - wavs.shape[2], 0)))
    return F.adaptive_avg_pool1d(mel.spectrogram(mono), _TIMES).flatten(1) / 2
