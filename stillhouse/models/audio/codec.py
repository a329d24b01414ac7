"""The base class of neural codecs: an encoder, a residual quantiser and a decoder."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from ...base.finite import checked
from .quantizer import ResidualQuantizer


class Reconstruction(NamedTuple):
    wav: Tensor  # [B, C, T], in float32
    latents: Tensor  # [B, D, frames], before quantising
    penalty: Tensor


class Codec(nn.Module):
    """A codec that encodes T samples as ceil(T / hop) frames, and decodes `hop` from each."""

    encoder: nn.Module
    decoder: nn.Module
    fixed_codes = False  # it brings its own quantiser, and only its decoder can train

    def __init__(
        self, sample_rate: int, channels: int, hop: int, codebooks: int, size: int, width: int
    ) -> None:
        super().__init__()
        self.sample_rate, self.channels, self.hop = sample_rate, channels, hop
        self.num_codebooks, self.cardinality, self.dimension = codebooks, size, width
        if not self.fixed_codes:
            self.quantizer = ResidualQuantizer(codebooks, size, width)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    @property
    def bitrate(self) -> float:
        """The bitrate, in bits a second."""
        return self.num_codebooks * math.log2(self.cardinality) * self.frame_rate

    def repeated_blocks(self) -> Sequence[nn.Module]:
        """The blocks that are checkpointed and compiled, each on its own."""
        raise NotImplementedError

    def forward(self, wav: Tensor, codebooks: int | None = None) -> Reconstruction:
        latents = self.encoder(wav)
        quantised, penalty = self.quantizer(latents, codebooks)
        return Reconstruction(
            self.decoder(quantised)[..., : wav.shape[-1]].float(), latents, penalty
        )

    def encode(self, wav: Tensor, codebooks: int | None = None) -> Tensor:
        return self.quantizer.encode(self.encoder(wav), codebooks)

    def embed(self, codes: Tensor) -> Tensor:
        """The quantised latents [B, dimension, frames] that codes stand for."""
        return self.quantizer.decode(codes)

    def decode(self, codes: Tensor) -> Tensor:
        return self.decode_latents(self.embed(codes))

    def encode_latents(self, wav: Tensor) -> Tensor:
        """The continuous latents [B, dimension, frames] of waveforms, for a flow to model."""
        latents: Tensor = self.encoder(wav)
        return latents

    def decode_latents(self, latents: Tensor) -> Tensor:
        wav: Tensor = self.decoder(latents.to(next(self.decoder.parameters()).dtype))
        return checked(wav.float())
