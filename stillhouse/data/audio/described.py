"""Segments of music or sounds with their captions, and the augmentations of both."""

import functools
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ...base.rng import seed_from
from ...base.schema import Fraction
from ..batch import Rows
from .manifest import Recording
from .segments import Sampling, Segments
from .sidecars import MusicInfo, SoundInfo, info_of, read_description

logger = logging.getLogger(__name__)

Kind = Literal["music", "sound"]

_MERGED = ("key", "bpm", "genre", "moods", "instrument", "keywords")
_MIX_LEVELS_DB = (-35, -15)
_PEAK = 0.99
_NAMED = 3


@dataclass(frozen=True)
class Describing(Sampling):
    info_fields_required: bool
    external_metadata_source: str | None
    word_dropout: Fraction
    merge_text_p: Fraction
    drop_desc_p: Fraction
    drop_other_p: Fraction
    aug_p: Fraction
    mix_snr_low: int
    mix_snr_high: int
    mix_min_overlap: Fraction

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mix_snr_low >= self.mix_snr_high:
            raise ValueError("mix_snr_low must be below mix_snr_high.")


class Described(Segments):
    """A dataset of captioned segments. `read` gives waveforms [B, C, T] and their infos."""

    sampling: Describing

    def __init__(
        self,
        recordings: Sequence[Recording],
        sampling: Describing,
        sample_rate: int,
        channels: int,
        seed: int,
        name: str,
        kind: Kind,
    ) -> None:
        super().__init__(recordings, sampling, sample_rate, channels, seed, name)
        self.name, self.kind, folder = name, kind, sampling.external_metadata_source
        self._fallback = Path(folder).expanduser() if folder else None

    def segment(self, number: int) -> tuple[Tensor, SoundInfo]:
        s, generator = self.sampling, np.random.default_rng(seed_from(self._key, "text", number))
        wav, info = self._plain(number, generator)
        text = info.description
        if isinstance(info, MusicInfo):
            if generator.random() < s.merge_text_p:
                text = merged_text(info, s.drop_desc_p, s.drop_other_p, generator)
        elif generator.random() < s.aug_p:
            other, about = self._plain(int(generator.integers(1 << 40)), generator)
            wav = mixed(wav, other, s, generator)[:, : self.length]
            text = " ".join(dict.fromkeys(filter(None, [text, about.description])))
            total = self.length or wav.shape[1]
            info = replace(info, n_frames=wav.shape[1], total_frames=total, mixed=True)
        if text and s.word_dropout:
            text = " ".join(w for w in text.split() if generator.random() >= s.word_dropout)
        return wav, replace(info, description=text or None, reworded=text != info.description)

    def _plain(self, number: int, generator: np.random.Generator) -> tuple[Tensor, SoundInfo]:
        (wav, info), required = super().segment(number), self.sampling.info_fields_required
        return wav, info_of(self.kind, info, required, self._fallback, generator)

    def read(self, indices: list[int]) -> Rows:
        wavs, infos = zip(*map(self.segment, indices), strict=True)
        return Rows(self.stacked(wavs), list(infos), skipped=self.take_skipped())

    def fingerprint(self) -> str:
        return super().fingerprint() + self._notes[0]

    def report_captions(self) -> None:
        if lacking := self._notes[1]:
            logger.warning(
                "%d of the %d recordings of %s have no caption, and get an empty one: %s%s",
                *(len(lacking), len(self.recordings), self.name),
                *(", ".join(lacking[:_NAMED]), ", ..." * (len(lacking) > _NAMED)),
            )

    @functools.cached_property
    def _notes(self) -> tuple[str, list[str]]:
        """A hash of all metadata, and the recordings without a caption. Broken metadata raises."""
        digest, lacking = hashlib.sha256(), []
        for recording in self.recordings:
            required = self.sampling.info_fields_required
            notes = read_description(self.kind, recording, required, self._fallback)
            digest.update(ascii(sorted(notes.items())).encode())
            lacking += [] if notes.get("description") else [recording.path]
        return digest.hexdigest(), lacking


def merged_text(
    info: MusicInfo, drop_description: float, drop_each: float, generator: np.random.Generator
) -> str | None:
    """A caption of the description, then "field: value" pairs in random order.

    The description may be dropped only if there are such pairs.
    """
    pairs = []
    for field in generator.permutation(_MERGED):
        if (value := getattr(info, field)) and generator.random() >= drop_each:
            value = ", ".join(map(str, value)) if isinstance(value, list) else value
            pairs.append(f"{field}: {value:g}" if field == "bpm" else f"{field}: {value}")
    if not pairs:
        return info.description
    keep = info.description and generator.random() >= drop_description
    return ". ".join([str(info.description).rstrip("."), *pairs] if keep else pairs)


def mixed(first: Tensor, second: Tensor, s: Describing, generator: np.random.Generator) -> Tensor:
    """AudioGen's mixture of two clips [C, T]. The second begins while the first still sounds."""

    def at_level(wav: Tensor, decibels: float) -> Tensor:
        rms = float(wav.square().sum() / max(wav.numel(), 1)) ** 0.5
        gain: float = 10 ** (decibels / 20) / max(rms, 1e-5)
        return wav * gain

    offset = int(generator.random() * first.shape[1] * (1 - s.mix_min_overlap))
    snr = float(generator.integers(s.mix_snr_low, s.mix_snr_high))
    parts = at_level(first, 0), F.pad(at_level(second, -snr), (offset, 0))
    length = max(1, *(part.shape[1] for part in parts))
    a, b = (F.pad(part, (0, length - part.shape[1])) for part in parts)
    wav = at_level(a + b, float(generator.integers(*_MIX_LEVELS_DB)))
    return wav / max(float(wav.abs().max()) / _PEAK, 1)
