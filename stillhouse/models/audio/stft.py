"""A short-time Fourier transform whose Hann windows span four hops, and its inverses."""

import torch
import torch.nn.functional as F
from torch import Tensor

_OVERLAP = 4  # hops in a window
_MOMENTUM = 0.99


def count_bins(hop: int) -> int:
    return _OVERLAP * hop // 2 + 1


def count_frames(length: int, hop: int) -> int:
    return -(-length // hop) + 1


def analyse(wav: Tensor, hop: int) -> Tensor:
    """The STFT [..., frames, bins] of `wav` [..., T], whose frame n is centred on n hops.

    White noise keeps its power in each bin.
    """
    window, half = _window(hop, wav.device), _OVERLAP * hop // 2
    frames = F.pad(wav, (half, half + -wav.shape[-1] % hop)).unfold(-1, 2 * half, hop)
    spectrum: Tensor = torch.fft.rfft(frames * window)
    return spectrum


def synthesise(spectrum: Tensor, hop: int, length: int) -> Tensor:
    """The inverse of `analyse`. torch's own waits for the device, to check the window."""
    window, half = _window(hop, spectrum.device), _OVERLAP * hop // 2

    def overlapped(frames: Tensor) -> Tensor:
        parts = frames.unflatten(-1, (_OVERLAP, hop)).unbind(-2)
        shifted = (F.pad(part, (0, 0, n, _OVERLAP - 1 - n)) for n, part in enumerate(parts))
        return torch.stack(list(shifted)).sum(dim=0).flatten(-2)[..., half : half + length]

    frames = torch.fft.irfft(spectrum) * window
    return overlapped(frames) / overlapped(window.square().expand(frames.shape[-2], -1))


def with_magnitudes(wav: Tensor, magnitudes: Tensor, hop: int, iterations: int) -> Tensor:
    """A waveform whose STFT has nearly these magnitudes, found from the phases of `wav`.

    This is the fast Griffin-Lim algorithm (Perraudin et al., 2013).
    """
    guess = last = analyse(wav, hop)
    for _ in range(iterations):
        wav = synthesise(magnitudes * guess.sgn(), hop, wav.shape[-1])
        found = analyse(wav, hop)
        guess, last = found + _MOMENTUM * (found - last), found
    return wav


def power(spectrum: Tensor) -> Tensor:
    return torch.view_as_real(spectrum).square().sum(dim=-1)


def _window(hop: int, device: torch.device) -> Tensor:
    return F.normalize(torch.hann_window(_OVERLAP * hop, device=device), dim=0)
