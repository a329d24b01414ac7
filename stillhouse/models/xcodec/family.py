"""The family `xcodec`: X-codec, in transformers' layout."""

from ..audio_family import StockCodecFamily
from ..family import register_family


@register_family("xcodec")
class XCodecFamily(StockCodecFamily):
    network, model_type = "XCodec", "xcodec"
