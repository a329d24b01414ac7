"""Segments of recordings. Each is a function of its number, so a stream of them has no state."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import get_worker_info

from ...base.errors import UserError
from ...base.rng import seed_from
from ...base.schema import Count, Fraction, Natural, NonNegative, Positive
from ..batch import Dataset, Rows, fixed_order
from .damage import DamageLog, are_many, check_end, damage_of, reason_for
from .files import converted, probe
from .manifest import Recording
from .sidecars import SegmentInfo, read_sidecar

logger = logging.getLogger(__name__)

_CHECKED = 1000  # recordings of a split, before it is used
_SCANNED = 1 << 27  # float samples, shared among those
_LONGEST_WHOLE_S = 1800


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
        self.name = name
        self._damaged: dict[str, str] = {}  # by `check`, and so the same in every process
        self._skipped: dict[str, str] = {}  # by this process, since `take_skipped`
        self._log = DamageLog(f"of the {count} recordings of {name} are damaged, and skipped")
        if not seconds:
            longest = max(self.recordings, key=lambda each: each.duration)
            _check_whole(longest, longest.duration)

    def check(self) -> None:
        """Check a fixed sample of the files, and skip the damaged. Raises UserError for many."""
        chosen = [self.recordings[i] for i in fixed_order(len(self.recordings))[:_CHECKED].tolist()]
        files = {each.path: each for each in chosen if each.notes() is None}  # not the built-in
        for path in sorted(files):
            if reason := damage_of(files[path], _SCANNED // len(files)):
                self._damaged[path] = reason
        self._log.add(self._damaged)
        self._stop_for_many(len(files))
        if self._damaged and len(self._damaged) == len(files):
            self.segment(0)  # the only file fails now, and not after an epoch

    def take_skipped(self) -> dict[str, str]:
        """The reasons for the recordings skipped since the last call, to pass to `report`."""
        skipped, self._skipped = self._skipped, {}
        return skipped

    def report(self, skipped: Mapping[str, str]) -> None:
        self._log.add(skipped)
        self._stop_for_many(len(self.recordings))

    def _stop_for_many(self, total: int) -> None:
        if are_many(len(reasons := self._log.reasons), total):
            path, reason = next(iter(reasons.items()))
            raise UserError(
                f"Too many recordings of {self.name} are damaged: {len(reasons)} of {total} "
                f"checked, such as {path}: {reason}. Restore them, or prepare the data again."
            )

    def __len__(self) -> int:
        return self._count

    def _weight(self, recording: Recording) -> float:
        by_weight = self.sampling.sample_on_weight and recording.weight is not None
        duration = recording.duration if self.sampling.sample_on_duration else 1.0
        return duration * ((recording.weight or 0.0) if by_weight else 1.0)

    def _choice(self, number: int, attempt: int, draw: float, failed: set[int]) -> int:
        """The place of a recording in the list. A retry draws among those that have not failed."""
        count = len(self.recordings)
        if not self.length and not self.sampling.shuffle:  # spread over the list
            return (number * count // len(self) + attempt) % count
        if attempt or (self.length and not self.sampling.permutation_on_files):
            cumulative = self._cumulative
            if failed:
                weights = np.diff(cumulative, prepend=0)
                weights[list(failed)] = 0
                cumulative = weights.cumsum() if weights.any() else cumulative
            return int(np.searchsorted(cumulative, draw * cumulative[-1], "right")) % count
        turn, rank = divmod(number, count)
        if self._order[0] != turn:
            self._order = (
                turn,
                np.random.default_rng(seed_from(self._key, turn)).permutation(count),
            )
        return int(self._order[1][rank])

    def _start_s(self, number: int, recording: Recording, generator: np.random.Generator) -> float:
        if not (seconds := self.sampling.segment_duration):
            return 0.0
        latest_s = recording.duration - seconds * self.sampling.min_segment_ratio
        return generator.random() * max(latest_s, 0)

    def segment(self, number: int) -> tuple[Tensor, SegmentInfo]:
        """Read a segment, unpadded. A damaged recording is reported and replaced by another."""
        s = self.sampling
        generator = np.random.default_rng(seed_from(self._key, "segment", number))
        failed: set[int] = set()
        for attempt in range(s.max_read_retry):
            place = self._choice(number, attempt, generator.random(), failed)
            recording = self.recordings[place]
            start_s = self._start_s(number, recording, generator)
            try:
                wav, rate = self._samples(recording, start_s)
            except Exception as error:  # each decoder has kinds of its own
                reason = reason_for(error, recording)
                problem = f"{recording.path}: {reason}"
                failed.add(place)
                if get_worker_info():  # which has no log
                    self._skipped[recording.path] = reason
                else:
                    self.report({recording.path: reason})
                continue
            if not wav.numel():  # the duration was rounded up, and the segment starts past the end
                problem = f"{recording.path}: it has nothing at {start_s:.2f} s"
                continue
            wav = converted(wav, rate, self.sample_rate, self.channels)[:, : self.length]
            size = (wav.shape[1], self.length or wav.shape[1], self.sample_rate, self.channels)
            return wav, SegmentInfo(recording, start_s, *size)
        raise UserError(
            f"Cannot read audio: {s.max_read_retry} reads in a row failed, the last of {problem}."
        )

    def _samples(self, recording: Recording, start_s: float) -> tuple[Tensor, int]:
        """Read a segment at its file's own rate. Raises an error if the file is damaged."""
        if reason := self._damaged.get(recording.path):
            raise ValueError(reason)
        wanted_s = self.sampling.segment_duration or _LONGEST_WHOLE_S + 1
        wav, rate = recording.read(start_s, wanted_s)
        if not self.length:
            _check_whole(recording, wav.shape[1] / rate)
        if wav.shape[1] < round(wanted_s * rate) and recording.notes() is None:
            end_s = start_s + wav.shape[1] / rate
            check_end(recording, end_s if wav.numel() else probe(Path(recording.path), 0).duration)
        return wav, rate

    def read(self, indices: list[int]) -> Rows:
        wavs = [self.segment(number)[0] for number in indices]
        lengths = torch.tensor([wav.shape[1] for wav in wavs])
        return Rows(self.stacked(wavs), lengths, skipped=self.take_skipped())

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


def _check_whole(recording: Recording, seconds: float) -> None:
    if seconds > _LONGEST_WHOLE_S:
        raise UserError(
            f"segment_duration=null reads recordings whole, and {recording.path} is longer than "
            f"the limit of {_LONGEST_WHOLE_S // 60} minutes. Set dataset.segment_duration, or "
            "dataset.max_audio_duration to leave it out."
        )
