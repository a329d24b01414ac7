"""X-codec (Ye et al., 2024, arXiv:2408.17175), on transformers' model."""

from torch import Tensor
from transformers import XcodecConfig, XcodecModel

from ..audio.stock_codec import StockCodec, StockConfig


class XCodec(StockCodec):
    decoding_parts = ("fc2", "acoustic_decoder")

    def __init__(self, settings: StockConfig) -> None:
        stock = XcodecModel(c := XcodecConfig(**settings.arguments))
        stock.semantic_model._parameters.pop("masked_spec_embed", None)  # only for its training
        super().__init__(
            c.sample_rate, 1, c.hop_length, c.num_quantizers, c.codebook_size, c.hidden_size
        )
        self.adopt(settings, stock, dict(stock.named_children()))

    def encode(self, wav: Tensor, codebooks: int | None = None) -> Tensor:
        codes: Tensor = self.stock.encode(self.whole_frames(wav)).audio_codes
        return codes[:, :codebooks]

    def embed(self, codes: Tensor) -> Tensor:
        latents: Tensor = self.stock.quantizer.decode(codes.transpose(0, 1))
        return latents

    def run_decoder(self, latents: Tensor) -> Tensor:
        wav: Tensor = self.stock.acoustic_decoder(self.stock.fc2(latents.mT).mT)
        return wav
