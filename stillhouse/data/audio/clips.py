"""Recordings cut into consecutive captioned clips, which denoisers of sounds train on."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...base.rng import seed_from
from ..batch import Rows, fixed_order
from ..buckets import Buckets
from .described import Described, Describing
from .manifest import Recording
from .segments import SegmentInfo
from .sidecars import read_description

_SHORTEST = 0.25  # of a window; a recording's last part that is shorter is left out


class Caption(str):
    """A clip's caption, which also knows the clip's start and its recording's duration."""

    seconds: tuple[float, float]


class SoundClips(Described):
    """Clips of at most one window. Each is padded with silence to the next of `lengths`."""

    captioned = True

    def __init__(
        self,
        recordings: Sequence[Recording],
        sampling: Describing,
        sample_rate: int,
        channels: int,
        lengths: Sequence[int],
        name: str,
    ) -> None:
        window_s = lengths[-1] / sample_rate
        sampling = replace(sampling, segment_duration=window_s, shuffle=False)
        super().__init__(recordings, sampling, sample_rate, channels, 0, name, "sound")
        durations = np.array([each.duration for each in self.recordings])
        counts = np.maximum(np.floor(durations / window_s + 1 - _SHORTEST), 1).astype(np.int64)
        self.places = np.repeat(np.arange(len(counts)), counts)  # of each clip's recording
        turns = np.arange(len(self.places)) - np.repeat(counts.cumsum() - counts, counts)
        self.starts_s = turns * window_s
        samples = np.rint((durations[self.places] - self.starts_s) * sample_rate)
        numbers = np.searchsorted(lengths, samples).clip(max=len(lengths) - 1)
        self.buckets: Buckets = Buckets(tuple((channels, n) for n in lengths), numbers)

    def __len__(self) -> int:
        return len(self.places)

    def subset(self, indices: list[int]) -> Self:
        part = copy.copy(self)
        part.places, part.starts_s = self.places[indices], self.starts_s[indices]
        part.buckets = self.buckets.subset(indices)
        return part

    def shuffled(self) -> Self:
        return self.subset(fixed_order(len(self)).tolist())

    def _choice(self, number: int, attempt: int, draw: float, failed: set[int]) -> int:
        return super()._choice(number, attempt, draw, failed) if attempt else self.places[number]

    def _start_s(self, number: int, recording: Recording, generator: np.random.Generator) -> float:
        return float(self.starts_s[number]) if recording is self.recording(number) else 0.0

    def recording(self, index: int) -> Recording:
        return self.recordings[int(self.places[index])]

    def read(self, indices: list[int]) -> Rows:
        return self.draw(indices, [None] * len(indices))

    def draw(self, indices: list[int], keys: Sequence[object]) -> Rows:
        wavs, infos = zip(*map(self.padded, indices), strict=True)
        captions = [caption_of(i.meta, i.seek_time, k) for i, k in zip(infos, keys, strict=True)]
        return Rows(torch.stack(wavs), captions, skipped=self.take_skipped())

    def padded(self, index: int) -> tuple[Tensor, SegmentInfo]:
        """A clip at its bucket's length. If its recording is damaged, it is of another."""
        wav, info = self.segment(index)
        return F.pad(wav, (0, self.shape_of(index)[1] - wav.shape[1])), info

    def caption(self, index: int, key: object = None) -> Caption:
        return caption_of(self.recording(index), float(self.starts_s[index]), key)

    def captions(self, indices: list[int]) -> list[str]:
        return list(map(self.caption, indices))

    def identity(self, index: int) -> tuple[object, ...]:
        """All that decides a clip's samples, for the key of a cache."""
        file = self.recording(index).identity()
        return file, float(self.starts_s[index]), self.sample_rate, self.shape_of(index)


def caption_of(recording: Recording, start_s: float, key: object) -> Caption:
    """A recording's caption. Of several, `key` picks one, and None the first."""
    found = read_description("sound", recording, False, None).get("description") or ""
    texts = found if isinstance(found, list) else [found]
    caption = Caption(texts[0 if key is None else seed_from(key, "caption") % len(texts)])
    caption.seconds = start_s, recording.duration
    return caption
