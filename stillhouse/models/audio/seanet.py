"""EnCodec's SEANet (Defossez et al., 2022, arXiv:2210.13438), on transformers' layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers import EncodecConfig
from transformers.models.encodec import modeling_encodec as stock

from .codec import Codec


@dataclass(frozen=True)
class SEANetConfig:
    network: dict[str, Any]  # the config.json of transformers' model


class SEANet(Codec):
    Settings = SEANetConfig

    def __init__(self, settings: SEANetConfig) -> None:
        c = EncodecConfig(**settings.network)
        if c.normalize or c.chunk_length_s:
            raise ValueError("it needs a scale for each chunk beside its codes, as at 48 kHz.")
        super().__init__(
            *(c.sampling_rate, c.audio_channels, c.hop_length),
            *(c.num_quantizers, c.codebook_size, c.hidden_size),
        )
        self.config = c
        self.encoder, self.decoder = stock.EncodecEncoder(c), stock.EncodecDecoder(c)

    def units(self) -> Sequence[nn.Module]:
        return [module for module in self.modules() if isinstance(module, stock.EncodecResnetBlock)]
