"""The family `higgs`: the audio tokenizer of Higgs Audio v2, which is only used frozen."""

from ..audio_family import ReleasedCodecFamily
from ..family import register_family


@register_family("higgs")
class HiggsFamily(ReleasedCodecFamily):
    task, network, model_type = "frozen_codec", "Higgs", "higgs_audio_v2_tokenizer"

    def tensor_name(self, stored: str) -> str | None:
        return None if stored.endswith(".masked_spec_embed") else super().tensor_name(stored)
