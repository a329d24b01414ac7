"""Distances between the spectrograms of waveforms. Each takes (estimate, target), [B, C, T]."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..base.constants import constant
from ..base.rng import send
from ..base.schema import Count, Natural, NonNegative, Positive


@constant
def mel_filters(
    sample_rate: int, n_fft: int, n_mels: int, f_min: float, f_max: float, device: torch.device
) -> Tensor:
    """HTK's mel filters [bands, bins], without those that a short window leaves with no bin."""
    low, high = torch.log1p(torch.tensor([f_min, f_max], dtype=torch.float64) / 700)
    corners = 700 * torch.expm1(torch.linspace(low, high, n_mels + 2, dtype=torch.float64))[:, None]
    hertz = torch.fft.rfftfreq(n_fft, 1 / sample_rate, dtype=torch.float64)
    rising = (hertz - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - hertz) / (corners[2:] - corners[1:-1])
    triangles = torch.minimum(rising, falling).clamp_min(0)
    filters: Tensor = triangles[triangles.amax(dim=1) > 1e-9]
    return send(filters.float(), device)


def check_windows(name: str, lengths: Iterable[int], n_ffts: Iterable[int]) -> None:
    if any(length > n_fft for length, n_fft in zip(lengths, n_ffts, strict=True)):
        raise ValueError(f"{name} has a window that is longer than its n_fft.")


def _padded(rows: Tensor, amount: int) -> Tensor:
    """Pad both ends by reflection, or with zeros if the rows are too short for that."""
    return F.pad(rows, (amount, amount), "reflect" if amount < rows.shape[-1] else "constant")


def _power(rows: Tensor, n_fft: int, hop: int, length: int, normalized: bool) -> Tensor:
    window = torch.hann_window(length, device=rows.device)
    z = torch.stft(rows, n_fft, hop, length, window, center=False, return_complex=True)
    power = z.real.square() + z.imag.square()
    return power / window.square().sum() if normalized else power


@dataclass(frozen=True, kw_only=True)
class MelBands:
    sample_rate: Count
    n_mels: Count = 64
    f_min: NonNegative = 64
    f_max: Positive | None = None  # None: half the rate
    normalized: bool = False
    floor_level: Positive = 1e-5

    def __post_init__(self) -> None:
        if not self.f_min < (self.f_max or self.sample_rate / 2) <= self.sample_rate / 2:
            raise ValueError(f"Mel bands need f_min < f_max <= {self.sample_rate / 2:g} Hz.")

    def power(self, wav: Tensor, n_fft: int, hop: int, length: int) -> Tensor:
        """The mel power spectrogram, [B * C, bands, ceil(T / hop)]."""
        rows = _padded(wav.float().flatten(0, -2), (n_fft - hop) // 2)
        rows = F.pad(rows, (0, max(n_fft - rows.shape[-1], (n_fft - rows.shape[-1]) % hop)))
        top = self.f_max or self.sample_rate / 2
        filters = mel_filters(self.sample_rate, n_fft, self.n_mels, self.f_min, top, wav.device)
        with torch.autocast(wav.device.type, enabled=False):
            return filters @ _power(rows, n_fft, hop, length, self.normalized)

    def log(self, power: Tensor) -> Tensor:
        return torch.log10(self.floor_level + power)


@dataclass(frozen=True, kw_only=True)
class MelConfig(MelBands):
    n_fft: Count = 1024
    hop_length: Count = 256
    win_length: Count | None = None  # None: `n_fft`

    def __post_init__(self) -> None:
        super().__post_init__()
        check_windows("mel", [self.win_length or 1, self.hop_length], [self.n_fft] * 2)

    def spectrogram(self, wav: Tensor) -> Tensor:
        return self.log(self.power(wav, self.n_fft, self.hop_length, self.win_length or self.n_fft))


class Mel(nn.Module):
    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, estimate: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(self.config.spectrogram(estimate), self.config.spectrogram(target))


@dataclass(frozen=True, kw_only=True)
class MultiScaleMelConfig(MelBands):
    range_start: Natural  # windows are the powers of 2 from this one,
    range_end: Count  # to below this one
    alphas: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.range_start < self.range_end <= 20:
            raise ValueError("msspec needs 2 <= range_start < range_end <= 20.")


class MultiScaleMel(nn.Module):
    """EnCodec's multi-scale mel loss (equation 1): L1 on the power, and L2 on its logarithm."""

    def __init__(self, config: MultiScaleMelConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, estimate: Tensor, target: Tensor) -> Tensor:
        c, terms, weight = self.config, [], 0.0
        for size in (2**i for i in range(c.range_start, c.range_end)):
            ours, theirs = (c.power(x, size, size // 4, size) for x in (estimate, target))
            alpha = (size - 1) ** 0.5 if c.alphas else 1.0
            terms.append(F.l1_loss(ours, theirs) + alpha * F.mse_loss(c.log(ours), c.log(theirs)))
            weight += alpha + 1
        return torch.stack(terms).sum() / (weight if c.normalized else 1)


@dataclass(frozen=True)
class MultiResolutionSTFTConfig:
    n_ffts: tuple[Count, ...]
    hop_lengths: tuple[Count, ...]
    win_lengths: tuple[Count, ...]
    factor_sc: NonNegative
    factor_mag: NonNegative
    normalized: bool

    def __post_init__(self) -> None:
        if not 0 < len(self.n_ffts) == len(self.hop_lengths) == len(self.win_lengths):
            raise ValueError("mrstft's n_ffts, hop_lengths and win_lengths must have one length.")
        check_windows("mrstft", self.win_lengths, self.n_ffts)


class MultiResolutionSTFT(nn.Module):
    """Spectral convergence and log magnitude (Yamamoto et al., 2020, arXiv:1910.11480)."""

    def __init__(self, config: MultiResolutionSTFTConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, estimate: Tensor, target: Tensor) -> Tensor:
        c, terms = self.config, []
        for n_fft, hop, length in zip(c.n_ffts, c.hop_lengths, c.win_lengths, strict=True):
            rows = (_padded(x.float().flatten(0, -2), n_fft // 2) for x in (estimate, target))
            ours, theirs = (
                _power(x, n_fft, hop, length, c.normalized).clamp_min(1e-7).sqrt() for x in rows
            )
            convergence = (theirs - ours).norm() / theirs.norm()
            terms.append(
                c.factor_sc * convergence + c.factor_mag * F.l1_loss(ours.log(), theirs.log())
            )
        return torch.stack(terms).mean()
