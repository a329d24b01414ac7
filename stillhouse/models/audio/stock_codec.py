"""The base class of codecs that run as transformers' own model: Mimi, DAC and X-codec."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...base.finite import checked
from .codec import Codec, Reconstruction


@dataclass(frozen=True)
class StockConfig:
    network: dict[str, Any]  # the config.json of transformers' model

    @property
    def arguments(self) -> dict[str, Any]:
        """The config without the keys by which transformers would fetch and run other code."""
        return _without_code(self.network)


def _without_code(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_code(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if key != "auto_map" and "_implementation" not in str(key)
    }


class StockCodec(Codec):
    """A codec whose codes are the release's for good. Fine-tuning changes only its decoder.

    Its children are the stock model's parts, under the names that they have in a released file.
    """

    Settings = StockConfig
    fixed_codes = True
    decoding_parts: tuple[str, ...] = ("decoder",)
    cast_whole = ("quantizer",)  # with its buffers, since it computes in its input's precision
    stock: Any  # no child, or each tensor would have two names

    def adopt(
        self, settings: StockConfig, stock: nn.Module, parts: Mapping[str, nn.Module]
    ) -> None:
        vars(self)["stock"], self.settings = stock.eval(), settings
        for name, part in parts.items():
            self.add_module(name, part.requires_grad_(name in self.decoding_parts))

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode. In training, the stock parts would draw from torch's RNG."""
        return super().train(False)

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return []

    def forward(self, wav: Tensor, codebooks: int | None = None) -> Reconstruction:
        with torch.no_grad(), torch.autocast(wav.device.type, enabled=False):
            latents = self.embed(codes := self.encode(wav, codebooks))
        return Reconstruction(
            self._decoded(codes)[..., : wav.shape[-1]], latents, wav.new_zeros(())
        )

    def decode(self, codes: Tensor) -> Tensor:
        return checked(self._decoded(codes))

    def encode_latents(self, wav: Tensor) -> Tensor:
        """The sum of all codebooks. Mimi's decoder could not read its encoder's own output."""
        return self.embed(self.encode(wav))

    def decode_latents(self, latents: Tensor) -> Tensor:
        return checked(self._framed(self.run_decoder(latents), latents))

    def run_decoder(self, latents: Tensor) -> Tensor:
        """Apply the stock parts that follow the quantiser."""
        wav: Tensor = self.decoder(latents)
        return wav

    def _decoded(self, codes: Tensor) -> Tensor:
        return self._framed(self.stock.decode(audio_codes=codes).audio_values, codes)

    def _framed(self, wav: Tensor, frames: Tensor) -> Tensor:
        """Pad decoded audio to whole frames. DAC's decoder falls a few samples short of them."""
        wav = wav.float().reshape(len(frames), self.channels, -1)
        return F.pad(wav, (0, frames.shape[2] * self.hop - wav.shape[2]))

    def whole_frames(self, wav: Tensor) -> Tensor:
        return F.pad(wav, (0, -wav.shape[-1] % self.hop))
