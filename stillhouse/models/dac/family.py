"""The family `dac`: DAC, in transformers' layout."""

from ..audio_family import StockCodecFamily
from ..family import register_family


@register_family("dac")
class DACFamily(StockCodecFamily):
    network, model_type = "DAC", "dac"
