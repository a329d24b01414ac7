"""The Descript Audio Codec (Kumar et al., 2023, arXiv:2306.06546), on transformers' model."""

import math

from torch import Tensor
from transformers import DacConfig, DacModel

from ..audio.stock_codec import StockCodec, StockConfig


class DAC(StockCodec):
    def __init__(self, settings: StockConfig) -> None:
        stock = DacModel(c := DacConfig(**settings.arguments))
        hop = math.prod(c.downsampling_ratios)
        super().__init__(c.sampling_rate, 1, hop, c.n_codebooks, c.codebook_size, c.hidden_size)
        self.adopt(settings, stock, dict(stock.named_children()))

    def encode(self, wav: Tensor, codebooks: int | None = None) -> Tensor:
        codes: Tensor = self.stock.encode(self.whole_frames(wav), codebooks).audio_codes
        return codes

    def embed(self, codes: Tensor) -> Tensor:
        latents: Tensor = self.stock.quantizer.from_codes(codes)[0]
        return latents
