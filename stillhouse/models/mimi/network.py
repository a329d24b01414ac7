"""Mimi (Defossez et al., 2024, arXiv:2410.00037), on transformers' model."""

from torch import Tensor
from transformers import MimiConfig, MimiModel

from ..audio.stock_codec import StockCodec, StockConfig

_DECODING = ("upsample", "decoder_transformer", "decoder")
_PARTS = ("encoder", "encoder_transformer", "downsample", "quantizer", *_DECODING)


class Mimi(StockCodec):
    decoding_parts = _DECODING

    def __init__(self, settings: StockConfig) -> None:
        stock = MimiModel(c := MimiConfig(**settings.arguments))
        super().__init__(
            *(c.sampling_rate, c.audio_channels, c.frame_size),
            *(c.num_quantizers, c.codebook_size, c.hidden_size),
        )
        # Later versions of transformers nest these parts in an `encoder` and a `decoder`.
        found = {
            path.rpartition(".")[2].removesuffix("_seanet"): module
            for path, module in stock.named_modules()
            if path.count(".") < 2
        }
        self.adopt(settings, stock, {name: found[name] for name in _PARTS})

    def encode(self, wav: Tensor, codebooks: int | None = None) -> Tensor:
        count = max(codebooks or self.num_codebooks, self.stock.config.num_semantic_quantizers)
        codes: Tensor = self.stock.encode(wav, num_quantizers=count).audio_codes
        return codes[:, :codebooks]

    def embed(self, codes: Tensor) -> Tensor:
        latents: Tensor = self.stock.quantizer.decode(codes)
        return latents

    def run_decoder(self, latents: Tensor) -> Tensor:
        upsample, transformer, decoder = map(self.get_submodule, _DECODING)
        wav: Tensor = decoder(transformer(upsample(latents).mT)[0].mT)
        return wav
