"""The family `band_filter`: the diffusion decoder of one frequency band, on its spectrogram."""

from ..audio.stft_keys import StftKeys
from ..audio_family import AudioFamily
from ..family import register_family


@register_family("band_filter")
class BandFilterFamily(AudioFamily):
    task, network, Config = "decoder", "BandFilter", StftKeys
