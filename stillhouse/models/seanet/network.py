"""EnCodec's SEANet (Defossez et al., 2022, arXiv:2210.13438), on transformers' layers."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from transformers import EncodecConfig
from transformers.models.encodec import modeling_encodec as stock

from ..audio.codec import Codec
from ..audio.stock_codec import StockConfig


class Conv(stock.EncodecConv1d):
    """EnCodec's convolution with integer sizes. As buffers, each padding would sync the device."""

    def _get_extra_padding_for_conv1d(self, hidden_states: Tensor) -> Any:
        return -hidden_states.shape[-1] % self.stride


class SEANet(Codec):
    Settings = StockConfig

    def __init__(self, settings: StockConfig) -> None:
        c = EncodecConfig(**settings.network)
        if c.normalize or c.chunk_length_s:
            raise ValueError("it needs a scale for each chunk beside its codes, as at 48 kHz.")
        super().__init__(
            *(c.sampling_rate, c.audio_channels, c.hop_length),
            *(c.num_quantizers, c.codebook_size, c.hidden_size),
        )
        self.config = c
        self.encoder, self.decoder = stock.EncodecEncoder(c), stock.EncodecDecoder(c)
        for layer in self.modules():
            if type(layer) is stock.EncodecConv1d:
                layer.__class__ = Conv
                for name in ("stride", "kernel_size", "padding_total"):
                    vars(layer)[name] = int(layer._buffers.pop(name))  # type: ignore[arg-type]

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.modules() if isinstance(module, stock.EncodecResnetBlock)]
