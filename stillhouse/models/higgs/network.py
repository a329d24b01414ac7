"""The tokenizer of Higgs Audio v2, whose tokens OmniVoice's data holds. It is only used frozen."""

import torch.nn.functional as F
from torch import Tensor

from ...base.extras import need
from ...base.finite import checked

need("torchaudio")  # which transformers' class imports

from transformers import HiggsAudioV2TokenizerConfig, HiggsAudioV2TokenizerModel  # noqa: E402

from ..audio.stock_codec import StockConfig  # noqa: E402


class Higgs(HiggsAudioV2TokenizerModel):
    """Higgs Audio's tokenizer, with the members of a `Codec` that a model of its tokens needs."""

    Settings = StockConfig

    def __init__(self, settings: StockConfig) -> None:
        super().__init__(c := HiggsAudioV2TokenizerConfig(**settings.arguments))
        self.semantic_model._parameters.pop("masked_spec_embed", None)  # only for its training
        self.sample_rate, self.channels, self.hop = c.sample_rate, 1, c.hop_length
        self.num_codebooks, self.cardinality = c.num_quantizers, c.codebook_size
        self.frame_rate, self.settings = self.sample_rate / self.hop, settings

    def encode(self, wav: Tensor, codebooks: int | None = None) -> Tensor:
        codes: Tensor = super().encode(
            F.pad(wav, (0, -wav.shape[-1] % self.hop)), return_dict=False
        )
        return codes[:, :codebooks]

    def decode(self, codes: Tensor) -> Tensor:
        wav: Tensor = super().decode(codes, return_dict=False)
        return checked(wav.float())
