"""A codec that works on a complex spectrogram, so that its networks run at the frame rate.

Its blocks are ConvNeXt's (Liu et al., 2022, arXiv:2201.03545), and its decoder ends in an inverse
STFT as Vocos does (Siuzdak, 2023, arXiv:2306.00814). Magnitudes are compressed by a square root.
Each bin goes in with its level, and comes out through a gain: a linear layer cannot relate a level
to a complex value, and the upper frequencies are coded by their levels alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...base.schema import Count
from ..audio.codec import Codec
from ..audio.convnext import ConvNeXtBlock

_QUIET = 1e-2
_MAX_GAIN = 4.0
_INPUT_GAIN = 8.0  # brings the compressed spectrum of ordinary audio near to unit size


@dataclass(frozen=True)
class SpectralConfig:
    sample_rate: Count
    channels: Count
    hop: Count  # windows are twice as long
    width: Count
    encoder_depth: Count
    decoder_depth: Count
    dimension: Count
    codebooks: Count
    codebook_size: Count


def _window(hop: int, device: torch.device) -> Tensor:
    """A sine window, whose squares add up to 1 at half overlap."""
    return torch.sin((torch.arange(2 * hop, device=device) + 0.5) * torch.pi / (2 * hop))


def analyse(wav: Tensor, hop: int) -> Tensor:
    """The compressed STFT: [B, C, T] -> [B, C, ceil(T / hop), hop + 1, 2].

    Each window is centred on its frame.
    """
    padded = F.pad(wav.float(), (hop // 2, hop - hop // 2 + -wav.shape[-1] % hop))
    frames = padded.unfold(-1, 2 * hop, hop) * _window(hop, wav.device)
    spectrum = torch.fft.rfft(frames, norm="ortho")
    compressed = torch.view_as_real(spectrum * (spectrum.abs() + 1e-10).rsqrt())
    return _INPUT_GAIN * compressed


def synthesise(pairs: Tensor, hop: int) -> Tensor:
    """The inverse of `analyse`, to whole frames."""
    compressed = torch.view_as_complex(pairs.contiguous() / _INPUT_GAIN)
    window = _window(hop, pairs.device)
    frames = torch.fft.irfft(compressed * compressed.abs(), norm="ortho") * window

    def overlapped(x: Tensor) -> Tensor:
        summed = F.pad(x[..., :hop], (0, 0, 0, 1)) + F.pad(x[..., hop:], (0, 0, 1, 0))
        return summed.flatten(-2)[..., hop // 2 : hop // 2 + x.shape[-2] * hop]

    return overlapped(frames) / overlapped(window.square().expand(frames.shape[-2], -1))


def _stack(inputs: int, width: int, depth: int, outputs: int) -> nn.Sequential:
    blocks = (ConvNeXtBlock(width) for _ in range(depth))
    return nn.Sequential(nn.Linear(inputs, width), *blocks, nn.Linear(width, outputs))


class Encoder(nn.Module):
    def __init__(self, c: SpectralConfig) -> None:
        super().__init__()
        self.hop = c.hop
        self.layers = _stack(c.channels * 3 * (c.hop + 1), c.width, c.encoder_depth, c.dimension)

    def forward(self, wav: Tensor) -> Tensor:
        pairs = analyse(wav, self.hop)
        level = 0.25 * (pairs.square().sum(dim=-1, keepdim=True) + _QUIET).log()
        features = rearrange(torch.cat([pairs, level], dim=-1), "b c t f z -> b t (c f z)")
        latents: Tensor = self.layers(features.to(wav.dtype))
        return latents.mT


class Decoder(nn.Module):
    def __init__(self, c: SpectralConfig) -> None:
        super().__init__()
        self.hop = c.hop
        self.layers = _stack(c.dimension, c.width, c.decoder_depth, c.channels * 3 * (c.hop + 1))

    def forward(self, latents: Tensor) -> Tensor:
        out = rearrange(
            self.layers(latents.mT).float(), "b t (c f z) -> b c t f z", f=self.hop + 1, z=3
        )
        return synthesise(out[..., :2] * _MAX_GAIN * (out[..., 2:] - 1).sigmoid(), self.hop)


class SpectralCodec(Codec):
    Settings = SpectralConfig

    def __init__(self, c: SpectralConfig) -> None:
        super().__init__(
            c.sample_rate, c.channels, c.hop, c.codebooks, c.codebook_size, c.dimension
        )
        self.encoder, self.decoder = Encoder(c), Decoder(c)

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.modules() if isinstance(module, ConvNeXtBlock)]
