"""A mono codec that codes the left and the right channel apart, as in stereo MusicGen."""

from einops import rearrange
from torch import Tensor

from .codec import Codec


class ChannelsApart(Codec):
    """Codes each of C channels alone. Stream C k + c is the codebook k of the channel c."""

    fixed_codes = True

    def __init__(self, mono: Codec, channels: int = 2) -> None:
        streams = channels * mono.num_codebooks
        super().__init__(mono.sample_rate, channels, mono.hop, streams, mono.cardinality, 0)
        self.mono = mono

    def encode(self, wav: Tensor, codebooks: int | None = None) -> Tensor:
        each = codebooks and codebooks // self.channels
        codes = self.mono.encode(rearrange(wav, "b c t -> (b c) 1 t"), each)
        return rearrange(codes, "(b c) k t -> b (k c) t", c=self.channels)

    def decode(self, codes: Tensor) -> Tensor:
        wav = self.mono.decode(rearrange(codes, "b (k c) t -> (b c) k t", c=self.channels))
        return rearrange(wav, "(b c) 1 t -> b c t", c=self.channels)
