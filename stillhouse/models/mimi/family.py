"""The family `mimi`: Mimi, in transformers' layout."""

from ..audio_family import StockCodecFamily
from ..family import register_family


@register_family("mimi")
class MimiFamily(StockCodecFamily):
    network, model_type = "Mimi", "mimi"
    extractor = "EncodecFeatureExtractor"
