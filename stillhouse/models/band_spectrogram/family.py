"""The family `band_spectrogram`: the diffusion decoder of one band, on its log magnitudes."""

from ..audio.stft_keys import StftKeys
from ..audio_family import AudioFamily
from ..family import register_family


@register_family("band_spectrogram")
class BandSpectrogramFamily(AudioFamily):
    task, network, Config = "decoder", "BandSpectrogram", StftKeys
