"""The frozen model between waveforms and the latents that a denoiser of sounds works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.rng import send
from .autoencoder import Autoencoder, frozen_pass

_SAMPLES_PER_PASS = 1 << 21


@dataclass(frozen=True)
class SoundFormat:
    sample_rate: int
    channels: int
    hop: int  # samples to a latent frame
    dimension: int  # of a latent frame

    def frames(self, seconds: float) -> int:
        """The number of latent frames that hold so many seconds."""
        return max(-(-round(seconds * self.sample_rate) // self.hop), 1)

    def seconds(self, frames: int) -> float:
        return frames * self.hop / self.sample_rate


class SoundAutoencoder(Autoencoder):
    """Converts waveforms [B, C, T] to normalised latents [B, D, frames], and back."""

    @property
    def format(self) -> SoundFormat:
        raise NotImplementedError

    @property
    def factor(self) -> int:
        return self.format.hop

    def latent_shape(self, pixels: Sequence[int]) -> tuple[int, ...]:
        return self.format.dimension, -(-pixels[-1] // self.factor)

    def in_passes(self, function: Callable[[Tensor], Tensor], x: Tensor, factor: int) -> Tensor:
        x = F.pad(x, (0, -x.shape[-1] % (self.factor // factor)))  # a waveform, to whole frames
        batches = x.split(max(_SAMPLES_PER_PASS // (x.shape[-1] * factor), 1))
        with frozen_pass(self.device):
            return torch.cat([function(send(batch, self.device)) for batch in batches])


class CodecAutoencoder(SoundAutoencoder):
    """A codec without its quantiser. `config` is the denoiser's, with the latents' statistics."""

    @property
    def format(self) -> SoundFormat:
        return format_of(self.network)

    def mean_and_deviation(self) -> tuple[list[float], list[float]]:
        mean, deviation = self.config.get("latent_mean"), self.config.get("latent_deviation")
        return list(mean or [0.0]), [deviation or 1.0]

    def _raw_latents(self, pixels: Tensor) -> Tensor:
        latents: Tensor = self.network.encode_latents(pixels)
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        return self.in_passes(self.network.decode_latents, self.unnormalised(latents), self.factor)


def format_of(codec: Any) -> SoundFormat:
    return SoundFormat(codec.sample_rate, codec.channels, codec.hop, codec.dimension)
