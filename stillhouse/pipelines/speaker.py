"""Turns lines of text into a codec's tokens, and those into sound."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..base.schema import Positive
from ..data.speech.documents import Speller
from ..models.audio.codec import Codec
from ..sampling.unmasking import Request, Unmasking
from .coding import decoded
from .omnivoice import OmniVoiceConventions
from .speech_conventions import Conventions

if TYPE_CHECKING:  # it needs the audio extra
    from ..models.tts.network import SpeechModel

CONVENTIONS = {None: Conventions(), "omnivoice": OmniVoiceConventions()}


@dataclass(frozen=True)
class Speaking(Unmasking):
    denoise: bool = False
    longest_s: Positive = 30.0
    chunk_s: Positive = 15.0


@dataclass(frozen=True)
class SpeechSampler(Speaking):
    pace: Positive = 1.0  # the training data's frames for each letter


@dataclass(frozen=True)
class Line:
    """A text to speak, with its length, language, instruction and voice."""

    text: str
    key: object  # of its randomness
    frames: int
    language: str | None = None
    instruct: str | None = None
    voice: np.ndarray | None = None  # codes [K, T],
    voice_text: str = ""  # and what they say


@dataclass(frozen=True)
class Speaker:
    model: "SpeechModel"
    spell: Speller
    sampler: SpeechSampler
    codec: Codec | None  # None: the model was trained on tokens alone

    @property
    def conventions(self) -> Conventions:
        return CONVENTIONS[self.model.config.conventions]

    def codes(self, lines: Sequence[Line]) -> list[np.ndarray]:
        silence, requests = np.zeros((self.model.config.codebooks, 0), np.int64), []
        for line in lines:
            text, voiced = f"{line.voice_text} {line.text}".strip(), line.voice is not None
            ids = self.spell(text, line.language, line.instruct, voiced and self.sampler.denoise)
            requests.append(
                Request(ids, silence if line.voice is None else line.voice, line.frames, line.key)
            )
        return self.sampler(self.model, requests)

    def frames(self, text: str, voice: np.ndarray | None = None, voice_text: str = "") -> float:
        """Estimate a text's length in frames, at the voice's pace or else the training data's."""
        weight_of = self.conventions.weight_of
        pace = self.sampler.pace if voice is None else voice.shape[1] / weight_of(voice_text)
        return self.conventions.frames(pace * weight_of(text))

    def decode(self, codes: np.ndarray) -> Tensor:
        """Decode codes into a waveform [C, T] in [-1, 1]."""
        assert self.codec
        return decoded(self.codec, torch.tensor(codes))
