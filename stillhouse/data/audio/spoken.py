"""English sentences from a small grammar, said by the speech synthesiser flite."""

import itertools
import math
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ...base.errors import UserError
from ...base.rng import seed_from
from .files import read_audio
from .manifest import Recording

Voice = Literal["rms", "slt", "awb", "kal16"]  # flite's voices at 16 kHz

_OWNERS = "the my your his that"
_PEOPLE = "doctor teacher farmer sister brother mother driver student captain friend father baby"
_VERBS = "found wanted opened painted carried washed dropped took moved fixed"
_THINGS = "window basket table letter bottle pencil jacket camera piano blanket hammer chair door"
GRAMMAR = tuple(words.split() for words in (_OWNERS, _PEOPLE, _VERBS, _OWNERS, _THINGS))
SAMPLE_RATE = 16_000
_HELD_OUT = 10  # one sentence in this many is never trained on
_PAIRED = 2  # with several voices, one training utterance in this many has two sentences


def say(text: str, voice: Voice) -> Tensor:
    """Synthesise a sentence as [1, T]."""
    if not (flite := shutil.which("flite")):
        raise UserError("dset=spoken needs the program flite. Install Debian's package flite.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "said.wav")
        subprocess.run([flite, "-voice", voice, "-t", text, "-o", path], check=True)
        wav, rate = read_audio(path, 0, None)
    if rate != SAMPLE_RATE:  # flite takes its 8 kHz voice for one that it lacks
        raise UserError(f"This flite lacks the voice {voice}. `flite -lv` lists its voices.")
    return wav


@dataclass(frozen=True, slots=True)
class Synthesised(Recording):
    """Sentences in one voice. Their duration is unknown until they are said."""

    sentences: tuple[str, ...] = ()
    voice: Voice = "rms"

    def read(self, start_s: float, duration_s: float | None) -> tuple[Tensor, int]:
        wav = torch.cat([say(sentence, self.voice) for sentence in self.sentences], dim=1)
        return self._part(wav[0].numpy(), start_s, duration_s)

    def notes(self) -> dict[str, Any]:
        return {"text": " ".join(self.sentences), "language_id": "en"}


def sentences(split: str) -> list[str]:
    """All the sentences of a split, shuffled. Those of train are in no other."""
    every = (" ".join(words) + "." for words in itertools.product(*GRAMMAR))
    own = [text for text in every if bool(seed_from(text) % _HELD_OUT) == (split == "train")]
    order = np.random.default_rng(seed_from("spoken", split)).permutation(len(own))
    return [own[n] for n in order]


def utterances(split: str, count: int, voices: Sequence[Voice]) -> list[Recording]:
    """Generate a split, whose utterances take the voices in turn.

    A voice prompt is a sentence before the one to say, so several voices train on pairs too.
    """
    texts, paired = sentences(split), split == "train" and len(voices) > 1
    if count > (most := math.floor(len(texts) / (1 + paired / _PAIRED)) - len(voices)):
        raise UserError(f"dset=spoken has at most {most} utterances for {split}, not {count}.")
    found: list[Recording] = []
    for n in range(count):
        turn, voice = n // len(voices), voices[n % len(voices)]
        own = tuple(texts.pop() for _ in range(1 + (paired and turn % _PAIRED == 1)))
        found.append(
            Synthesised(f"{split}_{n}_{voice}", 0, SAMPLE_RATE, sentences=own, voice=voice)
        )
    return found
