"""The family `tts`: a text model that unmasks the tokens of speech."""

from ..audio_family import AudioFamily
from ..family import register_family


@register_family("tts")
class TTSFamily(AudioFamily):
    task, network = "tts", "SpeechModel"
    large = True
