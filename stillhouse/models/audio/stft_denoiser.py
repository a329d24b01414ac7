"""The base of the diffusion decoders that correct the STFT of their codec's own output."""

from dataclasses import dataclass

from torch import Tensor

from ...base.schema import Count
from .band_denoiser import BandConfig, BandDenoiser
from .codec import Codec


@dataclass(frozen=True, kw_only=True)
class StftConfig(BandConfig):
    frame_rate: Count
    width: Count
    depth: Count
    bin_width: Count


class StftDenoiser(BandDenoiser):
    Settings = StftConfig
    config: StftConfig

    def __init__(self, c: StftConfig) -> None:
        super().__init__(c)
        self.hop = max(round(c.sample_rate / c.frame_rate), 1)

    def condition_on(self, codec: Codec, codes: Tensor) -> Tensor:
        """This band of the codec's own output: [B, C, at least T]."""
        return super().target(codec.decode(codes))
