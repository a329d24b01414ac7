"""The family `band_unet`: the diffusion decoder of one frequency band."""

from ..audio_family import AudioFamily
from ..family import register_family


@register_family("band_unet")
class BandUNetFamily(AudioFamily):
    task, network = "decoder", "BandUNet"
