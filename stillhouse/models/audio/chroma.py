"""The strongest of the twelve pitch classes, frame by frame."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...base.extras import need

CLASSES = 12  # from C upwards
_WINDOW_S = 2**14 / 32_000


def chroma_hop(sample_rate: int) -> int:
    """The chroma's hop: a quarter of a window, which lasts about half a second at any rate."""
    return 1 << max(round(math.log2(_WINDOW_S * sample_rate)) - 2, 0)


@functools.cache
def _filters(sample_rate: int, window: int) -> Tensor:
    """The chroma filter bank, from transformers' copy of librosa's."""
    bank = need("transformers.audio_utils", extra="audio").chroma_filter_bank
    return torch.tensor(bank(window, CLASSES, sample_rate, tuning=0), dtype=torch.float32)


def pitch_classes(wav: Tensor, sample_rate: int) -> Tensor:
    """Each frame's strongest pitch class: [C, T] -> [frames].

    Frames are centred on multiples of the hop. Silence is class 0.
    """
    hop, mono = chroma_hop(sample_rate), wav.float().mean(dim=0)
    lack = max(4 * hop - len(mono), 0)
    mono, window = F.pad(mono, (lack // 2, lack - lack // 2)), torch.hann_window(4 * hop)
    power = torch.stft(mono, 4 * hop, hop, window=window.to(mono), return_complex=True).abs() ** 2
    with torch.autocast(wav.device.type, enabled=False):
        return (_filters(sample_rate, 4 * hop).to(power) @ power).argmax(dim=0)
