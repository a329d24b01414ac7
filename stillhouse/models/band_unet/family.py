"""The family `band_unet`: the diffusion decoder of one frequency band, on its waveform."""

from dataclasses import dataclass

from ...base.schema import Count
from ..audio_family import AudioFamily
from ..family import register_family


@dataclass(frozen=True)
class UNetKeys:
    """The config's `model` section."""

    family: str
    widths: tuple[Count, ...]
    stride: Count


@register_family("band_unet")
class BandUNetFamily(AudioFamily):
    task, network, Config = "decoder", "BandUNet", UNetKeys
