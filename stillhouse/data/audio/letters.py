"""A generated language in which each letter is a tone, so that speech can be read exactly."""

import string
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ...base.rng import seed_from
from .manifest import Recording

HERTZ = {letter: 300.0 + 50 * n for n, letter in enumerate(string.ascii_lowercase)}
# A voice adds a partial of half the level, at this multiple of each letter's frequency.
VOICES = {"plain": None, "deep": 0.5, "reedy": 1.5, "bright": 2.0}
LETTER_S = 0.06  # a pause is as long, and one follows every word
_SAMPLE_RATE, _FADE_S, _LEVEL = 8000, 0.005, 0.4
_WORD_LETTERS, _MOST_CHARACTERS = (2, 7), 13
_HELD_OUT = 8  # one word in this many is never trained on


@dataclass(frozen=True, slots=True)
class Spelled(Recording):
    text: str = ""
    voice: str = "plain"

    def read(self, start_s: float, duration_s: float | None) -> tuple[Tensor, int]:
        t = np.arange(round(LETTER_S * _SAMPLE_RATE)) / _SAMPLE_RATE
        angles = 2 * np.pi * np.array([HERTZ.get(c, 0) for c in f"{self.text} "])[:, None] * t
        tones = np.sin(angles) + 0.5 * np.sin((VOICES[self.voice] or 0) * angles)
        wav = (_LEVEL * tones * np.minimum(np.minimum(t, t[::-1]) / _FADE_S, 1)).ravel()
        return self._part(wav, start_s, duration_s)

    def notes(self) -> dict[str, Any]:
        return {"text": self.text, "description": self.text, "instruct": self.voice}


def letters(split: str, count: int) -> list[Recording]:
    """Generate a split: phrases of up to three words to train on, or else single unseen words."""
    generator, train = np.random.default_rng(seed_from("letters", split)), split == "train"

    def word() -> str:
        while True:
            codes = generator.integers(ord("a"), ord("z") + 1, generator.integers(*_WORD_LETTERS))
            if bool(seed_from(drawn := "".join(map(chr, codes))) % _HELD_OUT) == train:
                return drawn

    found: list[Recording] = []
    while len(found) < count:
        text = " ".join(word() for _ in range(generator.integers(1, 4) if train else 1))
        if len(text) <= _MOST_CHARACTERS:
            name, voice = f"{split}_{len(found)}", list(VOICES)[len(found) % len(VOICES)]
            duration_s = LETTER_S * (len(text) + 1)
            found.append(Spelled(name, duration_s, _SAMPLE_RATE, text=text, voice=voice))
    return found
