"""The family `band_filter`: the diffusion decoder of one frequency band, on its spectrogram."""

from dataclasses import dataclass

from ...base.schema import Count
from ..audio_family import AudioFamily
from ..family import register_family


@dataclass(frozen=True)
class FilterKeys:
    """The config's `model` section."""

    family: str
    frame_rate: Count
    width: Count
    depth: Count
    bin_width: Count


@register_family("band_filter")
class BandFilterFamily(AudioFamily):
    task, network, Config = "decoder", "BandFilter", FilterKeys
