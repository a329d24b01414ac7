"""The family `higgs`: the audio tokenizer of Higgs Audio v2, which is only used frozen."""

from ..audio_family import StockCodecFamily
from ..family import register_family


@register_family("higgs")
class HiggsFamily(StockCodecFamily):
    task, network, model_type = "frozen_codec", "Higgs", "higgs_audio_v2_tokenizer"
