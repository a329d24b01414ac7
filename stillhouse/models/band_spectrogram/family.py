"""The family `band_spectrogram`: the diffusion decoder of one band, on its log magnitudes."""

from dataclasses import dataclass

from ...base.schema import Count
from ..audio_family import AudioFamily
from ..family import register_family


@dataclass(frozen=True)
class SpectrogramKeys:
    """The config's `model` section."""

    family: str
    frame_rate: Count
    width: Count
    depth: Count
    bin_width: Count


@register_family("band_spectrogram")
class BandSpectrogramFamily(AudioFamily):
    task, network, Config = "decoder", "BandSpectrogram", SpectrogramKeys
