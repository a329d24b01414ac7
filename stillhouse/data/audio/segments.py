"""Segments of recordings. Each is a function of its number, so a stream of them has no state."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...base.errors import UserError
from ...base.rng import seed_from
from ...base.schema import Count, Fraction, Natural, NonNegative, Positive
from ..batch import Dataset, Rows
from .files import converted
from .manifest import Recording
from .sidecars import SegmentInfo, read_sidecar

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sampling:
    segment_duration: Positive | None  # None: whole recordings, each once
    num_samples: Count | None
    shuffle: bool  # new segments in each epoch
    shuffle_seed: Natural
    sample_on_duration: bool
    sample_on_weight: bool
    permutation_on_files: bool
    min_segment_ratio: Fraction
    min_audio_duration: NonNegative | None
    max_audio_duration: Positive | None
    max_read_retry: Count

    def __post_init__(self) -> None:
        weighted = self.sample_on_duration or self.sample_on_weight
        if self.permutation_on_files and (weighted or not self.shuffle):
            raise ValueError(
                "permutation_on_files takes every file equally often. It needs shuffle=true, "
                "sample_on_duration=false and sample_on_weight=false."
            )


class Segments(Dataset):
    """A dataset of segments. `read` gives zero-padded waveforms [B, C, T] and their lengths.

    With `shuffle`, the numbers go on past the length, into the later epochs.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        sampling: Sampling,
        sample_rate: int,
        channels: int,
        seed: int,
        name: str,
    ) -> None:
        least, most = sampling.min_audio_duration or 0, sampling.max_audio_duration or np.inf
        self.recordings = [each for each in recordings if least <= each.duration <= most]
        if not self.recordings:
            raise UserError(f"min_audio_duration and max_audio_duration leave {name} no recording.")
        if dropped := len(recordings) - len(self.recordings):
            logger.info(
                "%d recordings of %s are too short or too long, and go unused.", dropped, name
            )
        self.sampling, self.sample_rate, self.channels = sampling, sample_rate, channels
        self.endless = sampling.shuffle
        self._key = (name, seed, sampling.shuffle_seed) if sampling.shuffle else (name,)
        seconds, count = sampling.segment_duration, len(self.recordings)
        self.length = max(round(seconds * sample_rate), 1) if seconds else None
        self.shape = (channels, self.length or 0)
        self._count = sampling.num_samples or count
        if not seconds and not sampling.shuffle:
            self._count = min(self._count, count)
        self._cumulative = np.cumsum([self._weight(each) for each in self.recordings])
        if seconds and not self._cumulative[-1]:
            raise UserError(f"Every recording of {name} has a duration or a weight of 0.")
        self._order = (-1, np.arange(0))
        self._unreadable: set[str] = set()

    def __len__(self) -> int:
        return self._count

    def _weight(self, recording: Recording) -> float:
        by_weight = self.sampling.sample_on_weight and recording.weight is not None
        duration = recording.duration if self.sampling.sample_on_duration else 1.0
        return duration * ((recording.weight or 0.0) if by_weight else 1.0)

    def _choice(self, number: int, attempt: int, draw: float) -> Recording:
        count = len(self.recordings)
        if not self.length and not self.sampling.shuffle:  # spread over the list
            return self.recordings[(number * count // len(self) + attempt) % count]
        if attempt or (self.length and not self.sampling.permutation_on_files):
            place = np.searchsorted(self._cumulative, draw * self._cumulative[-1], "right")
            return self.recordings[int(place)]
        turn, rank = divmod(number, count)
        if self._order[0] != turn:
            self._order = (
                turn,
                np.random.default_rng(seed_from(self._key, turn)).permutation(count),
            )
        return self.recordings[int(self._order[1][rank])]

    def segment(self, number: int) -> tuple[Tensor, SegmentInfo]:
        """Read a segment, unpadded. An unreadable recording is logged and replaced by another."""
        s = self.sampling
        generator = np.random.default_rng(seed_from(self._key, "segment", number))
        for attempt in range(s.max_read_retry):
            recording, start_s = self._choice(number, attempt, generator.random()), 0.0
            if s.segment_duration:
                latest_s = recording.duration - s.segment_duration * s.min_segment_ratio
                start_s = generator.random() * max(latest_s, 0)
            try:
                wav, rate = recording.read(start_s, s.segment_duration)
            except UserError:
                raise
            except Exception as error:  # each decoder has kinds of its own
                problem = f"{recording.path}: {getattr(error, 'strerror', None) or error}"
                if recording.path not in self._unreadable:
                    self._unreadable.add(recording.path)
                    logger.warning("Cannot read %s. Another recording takes its place.", problem)
                continue
            wav = converted(wav, rate, self.sample_rate, self.channels)[:, : self.length]
            size = (wav.shape[1], self.length or wav.shape[1], self.sample_rate, self.channels)
            return wav, SegmentInfo(recording, start_s, *size)
        raise UserError(
            f"Cannot read audio: {s.max_read_retry} reads in a row failed, the last of {problem}."
        )

    def read(self, indices: list[int]) -> Rows:
        wavs = [self.segment(number)[0] for number in indices]
        return Rows(self.stacked(wavs), torch.tensor([wav.shape[1] for wav in wavs]))

    def stacked(self, wavs: Sequence[Tensor]) -> Tensor:
        length = self.length or max(1, *(wav.shape[1] for wav in wavs))
        return torch.stack([F.pad(wav, (0, length - wav.shape[1])) for wav in wavs])

    def clip(self, number: int) -> Tensor:
        """A segment's waveform, unpadded but never empty."""
        wav = self.segment(number)[0]
        return wav if wav.numel() else torch.zeros(self.channels, 1)

    def transcript(self, number: int) -> str | None:
        """The `text` of a segment's sidecar, if the segment is a whole recording."""
        text = (
            None if self.length else (read_sidecar(self.segment(number)[1].meta) or {}).get("text")
        )
        return text if isinstance(text, str) else None

    def fingerprint(self) -> str:
        """A hash of the manifest's entries without their folders, so that the files may move."""
        rows = [(Path(r.path).name, r.duration, r.sample_rate, r.weight) for r in self.recordings]
        return hashlib.sha256(ascii(rows).encode()).hexdigest()
