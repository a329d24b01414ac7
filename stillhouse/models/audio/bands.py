"""Splitting a waveform into mel-spaced bands, and changing their levels."""

import julius
import torch
from torch import Tensor, nn

from ...base.constants import constant

_QUIETEST = 1e-6


@constant
def _filters(sample_rate: int, count: int, device: torch.device) -> nn.Module:
    splitter: nn.Module = julius.SplitBands(sample_rate, n_bands=count)
    return splitter.to(device)


def split_bands(wav: Tensor, sample_rate: int, count: int) -> Tensor:
    """Split `wav` [..., T] into bands [count, ..., T] that add up to it.

    They are differences of low-pass filters.
    """
    with torch.autocast(wav.device.type, enabled=False):
        bands: Tensor = _filters(sample_rate, count, wav.device)(wav.float())
    return bands


def matched(wav: Tensor, reference: Tensor, sample_rate: int, count: int = 32) -> Tensor:
    """Scale each band of each clip in `wav` [B, C, T] to its deviation in `reference`."""
    ours, theirs = (split_bands(x, sample_rate, count) for x in (wav, reference))
    have, want = (bands.std(dim=-1, keepdim=True, correction=0) for bands in (ours, theirs))
    return (ours * want / have.clamp_min(_QUIETEST)).sum(dim=0)


class Equaliser(nn.Module):
    """Brings each band towards the level that it has in white noise: all the way at power 1."""

    mean: Tensor
    gain: Tensor

    def __init__(self, sample_rate: int, count: int, power: float) -> None:
        super().__init__()
        self.sample_rate, self.count, self.power = sample_rate, count, power
        self.register_buffer("mean", torch.zeros(count, 1, 1, 1))
        self.register_buffer("gain", torch.ones(count, 1, 1, 1))

    def moments(self, wav: Tensor) -> Tensor:
        """Each clip's mean and mean square in each band, [B, 2, count]."""
        bands = split_bands(wav, self.sample_rate, self.count)
        return torch.stack([bands.mean(dim=(2, 3)).T, bands.square().mean(dim=(2, 3)).T], dim=1)

    def fit(self, moments: Tensor) -> None:
        noise = torch.randn(1, 1, 1 << 18, generator=torch.Generator().manual_seed(0))
        (mean, square), white = moments.mean(dim=0), self.moments(noise)[0, 1].sqrt()
        deviation = (square - mean.square()).clamp_min(_QUIETEST**2).sqrt()
        self.mean.copy_(mean.view_as(self.mean))
        self.gain.copy_(((white.to(mean) / deviation) ** self.power).view_as(self.gain))

    def forward(self, wav: Tensor) -> Tensor:
        return ((split_bands(wav, self.sample_rate, self.count) - self.mean) * self.gain).sum(dim=0)

    def inverse(self, wav: Tensor) -> Tensor:
        return (split_bands(wav, self.sample_rate, self.count) / self.gain + self.mean).sum(dim=0)
