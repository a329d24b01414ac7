"""Discriminators of waveforms [B, C, T], each made of several networks.

`msd` is MelGAN's (arXiv:1910.06711), `mpd` HiFi-GAN's (arXiv:2010.05646), and `msstftd` EnCodec's
(arXiv:2210.13438).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from ...base.schema import Count, Positive

_SLOPE = 0.3


class Verdict(NamedTuple):
    """An adversary's logits and features, with one entry for each of its networks."""

    logits: list[Tensor]
    features: list[list[Tensor]]


class Dilated(nn.Conv2d):
    """A convolution that is dilated and padded by d along time.

    That is an ordinary convolution of each of d interleaved sequences, for whose backward pass
    there are far quicker kernels.
    """

    def forward(self, x: Tensor) -> Tensor:
        if (d := self.dilation[0]) == 1:
            return super().forward(x)
        length, padding = x.shape[2], (1, int(self.padding[1]))
        rows = F.pad(x.permute(0, 2, 3, 1), (0, 0, 0, 0, 0, -length % d))
        apart = rearrange(rows, "b (t d) f c -> (b d) t f c", d=d).permute(0, 3, 1, 2)
        out = F.conv2d(apart, self.weight, self.bias, self.stride, padding).permute(0, 2, 3, 1)
        return rearrange(out, "(b d) t f c -> b (t d) f c", d=d)[:, :length].permute(0, 3, 1, 2)


class Network(nn.Module):
    """Layers with an activation after all but the last, which gives the logits."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs = []
        for layer in self.layers[:-1]:
            outputs.append(x := F.leaky_relu_(layer(x), _SLOPE))
        return [*outputs, self.layers[-1](x)]


class Adversary(nn.Module):
    logits_are_features = True

    def __init__(self, networks: Iterable[Network]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def views(self, wav: Tensor) -> Iterable[Tensor]:
        """The input of each network, made from the waveform."""
        raise NotImplementedError

    def forward(self, wav: Tensor) -> Verdict:
        outputs = [net(view) for net, view in zip(self.networks, self.views(wav), strict=True)]
        end = None if self.logits_are_features else -1
        return Verdict([each[-1] for each in outputs], [each[:end] for each in outputs])

    @torch.no_grad()
    def refresh_norms(self) -> None:
        """One power iteration of each spectral norm, which in evaluation mode no pass makes."""
        for layer in self.modules():
            if hasattr(layer, "parametrizations") and list(layer.buffers()):
                _ = layer.train().weight
        self.eval()


@dataclass(frozen=True)
class MultiSTFTConfig:
    filters: Count
    n_ffts: tuple[Count, ...]
    hop_lengths: tuple[Count, ...] | None  # None: a quarter of each window
    win_lengths: tuple[Count, ...] | None  # None: `n_ffts`
    power: Positive  # of the magnitudes that it sees; the phases stay

    def __post_init__(self) -> None:
        lists = (self.hop_lengths or self.n_ffts, self.win_lengths or self.n_ffts)
        if not self.n_ffts or any(len(each) != len(self.n_ffts) for each in lists):
            raise ValueError("msstftd's n_ffts, hop_lengths and win_lengths must have one length.")
        if any(length > n for length, n in zip(lists[1], self.n_ffts, strict=True)):
            raise ValueError("msstftd has a window that is longer than its n_fft.")


class MultiSTFT(Adversary):
    logits_are_features = False

    def __init__(self, c: MultiSTFTConfig, channels: int) -> None:
        def network(n: int = c.filters) -> Network:
            strided = (Dilated(n, n, (3, 9), (1, 2), (d, 4), (d, 1)) for d in (1, 2, 4))
            later = [*strided, nn.Conv2d(n, n, 3, padding=1), nn.Conv2d(n, 1, 3, padding=1)]
            return Network(
                [nn.Conv2d(2 * channels, n, (3, 9), padding=(1, 4)), *map(weight_norm, later)]
            )

        super().__init__(network() for _ in c.n_ffts)
        windows = c.win_lengths or c.n_ffts
        hops = c.hop_lengths or [max(window // 4, 1) for window in windows]
        self.resolutions, self.power = list(zip(c.n_ffts, hops, windows, strict=True)), c.power

    def views(self, wav: Tensor) -> Iterable[Tensor]:
        for n_fft, hop, length in self.resolutions:
            window = torch.hann_window(length, device=wav.device)
            rows = F.pad(wav, (0, max(n_fft - wav.shape[-1], 0))).flatten(0, 1).float()
            z = torch.stft(rows, n_fft, hop, length, window, center=False, return_complex=True)
            parts = torch.view_as_real(z) / window.norm()
            if self.power != 1:  # which shows the quiet bins, where a codec errs
                squares = parts.square().sum(dim=-1, keepdim=True)
                parts = parts * (squares + 1e-10) ** ((self.power - 1) / 2)
            picture = rearrange(parts, "(b c) f t z -> b (z c) t f", b=len(wav))
            yield picture.contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class MultiScaleConfig:
    scales: Count
    filters: Count
    max_filters: Count

    def __post_init__(self) -> None:
        if self.filters % 4 or self.max_filters % 4:
            raise ValueError("msd.filters and msd.max_filters must be multiples of its 4 groups.")


class MultiScale(Adversary):
    def __init__(self, c: MultiScaleConfig, channels: int) -> None:
        widths = [min(c.filters * 4**i, c.max_filters) for i in range(5)]

        def network(first: bool) -> Network:
            layers = [
                nn.Conv1d(channels, widths[0], 15, padding=7, padding_mode="reflect"),
                *(nn.Conv1d(a, b, 41, 4, 20, groups=4) for a, b in pairwise(widths)),
                nn.Conv1d(widths[-1], widths[-1], 5, padding=2),
                nn.Conv1d(widths[-1], 1, 3, padding=1),
            ]
            return Network(spectral_norm(each) if first else weight_norm(each) for each in layers)

        super().__init__(network(first=scale == 0) for scale in range(c.scales))

    def views(self, wav: Tensor) -> Iterable[Tensor]:
        for _ in self.networks:
            yield wav
            wav = F.avg_pool1d(wav, 4, 2, 2)


@dataclass(frozen=True)
class MultiPeriodConfig:
    periods: tuple[Count, ...]
    n_layers: Count
    kernel_size: Count
    stride: Count
    filters: Count
    filter_scales: Count  # each layer is this much wider than the one before
    max_filters: Count


class MultiPeriod(Adversary):
    def __init__(self, c: MultiPeriodConfig, channels: int) -> None:
        widths = [
            min(c.filters * c.filter_scales ** (i + 1), c.max_filters) for i in range(c.n_layers)
        ]
        strides, kernel = [*[c.stride] * (c.n_layers - 1), 1], c.kernel_size

        def network() -> Network:
            sizes = zip(pairwise([channels, *widths]), strides, strict=True)
            layers = [nn.Conv2d(a, b, (kernel, 1), (s, 1), (kernel // 2, 0)) for (a, b), s in sizes]
            last = nn.Conv2d(widths[-1], 1, (3, 1), padding=(1, 0))
            return Network(map(weight_norm, [*layers, last]))

        super().__init__(network() for _ in c.periods)
        self.periods = c.periods

    def views(self, wav: Tensor) -> Iterable[Tensor]:
        for period in self.periods:
            yield F.pad(wav, (0, -wav.shape[-1] % period), "reflect").unflatten(-1, (-1, period))
