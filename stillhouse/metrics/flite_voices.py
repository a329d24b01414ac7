"""Tells flite's voices apart by their mean spectra, with no trained network."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from ..data.audio.spoken import SAMPLE_RATE, Voice, say, sentences
from .audio import Clip, Measure, Tally
from .speakers import MeanCepstrum, voice_of

_EXAMPLES = 8  # sentences of each voice


class SameFliteVoice(Measure):
    """The share of clips that are nearest to the same one of `voices` as their reference."""

    name = "voice"

    def __init__(self, voices: Sequence[Voice]) -> None:
        self.voices = voices

    @cached_property
    def _examples(self) -> Tensor:
        texts = sentences("train")[:_EXAMPLES]
        said = (torch.cat([say(text, voice) for text in texts], dim=1) for voice in self.voices)
        return torch.stack([voice_of(MeanCepstrum(), wav, SAMPLE_RATE) for wav in said])

    def nearest(self, wav: Tensor, sample_rate: int) -> Voice:
        cosines = self._examples @ voice_of(MeanCepstrum(), wav, sample_rate)
        return self.voices[int(cosines.argmax())]

    def tally(self, clip: Clip) -> Tally:
        ours, theirs = (self.nearest(wav, clip.sample_rate) for wav in clip[:2])
        return ours == theirs, 1
