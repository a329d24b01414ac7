"""What is known about a segment: its place, and for music and sounds what their sidecars say."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...base import files
from ...base.errors import UserError
from .manifest import Recording

_MUSIC_FIELDS = (
    *("title", "artist", "key", "bpm", "genre", "moods", "description", "name", "instrument"),
)


@dataclass(frozen=True)
class SegmentInfo:
    meta: Recording
    seek_time: float  # seconds
    n_frames: int  # real samples,
    total_frames: int  # and those with the padding
    sample_rate: int
    channels: int


@dataclass(frozen=True)
class SoundInfo(SegmentInfo):
    description: str | None = None


@dataclass(frozen=True)
class MusicInfo(SoundInfo):
    title: str | None = None
    artist: str | None = None
    key: str | None = None
    bpm: float | None = None
    genre: str | None = None
    moods: list[str] | None = None
    name: str | None = None
    instrument: str | None = None
    keywords: list[str] | None = None


def read_sidecar(recording: Recording, fallback: Path | None = None) -> dict[str, Any] | None:
    """From its archive, from the `.json` file beside it, or from the one in `fallback`."""
    if (notes := recording.notes()) is not None:
        return notes
    beside = Path(recording.path).with_suffix(".json")
    if where := recording.info_path:
        archive, _, member = where.rpartition(":")
        try:
            with zipfile.ZipFile(archive) as opened:
                content = json.loads(opened.read(member))
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise UserError(f"Cannot read {where}: {error}") from None
    else:
        places = [
            beside,
            beside.with_suffix(".JSON"),
            *([fallback / beside.name] if fallback else []),
        ]
        if (path := next(filter(Path.is_file, places), None)) is None:
            return None
        where, content = str(path), files.read_users_json(path)
    if not isinstance(content, dict):
        raise UserError(f"{where} must hold one JSON object.")
    return content


def _sidecar_with(
    fields: tuple[str, ...], recording: Recording, required: bool, fallback: Path | None = None
) -> dict[str, Any]:
    """A recording with no sidecar has no text."""
    sidecar = read_sidecar(recording, fallback)
    if required and sidecar is not None and (missing := [f for f in fields if f not in sidecar]):
        raise UserError(
            f"The sidecar of {recording.path} lacks {', '.join(missing)}. Add that, or set "
            "dataset.info_fields_required=false."
        )
    return sidecar or {}


def music_info(info: SegmentInfo, required: bool) -> MusicInfo:
    sidecar = _sidecar_with(_MUSIC_FIELDS, info.meta, required and info.meta.notes() is None)
    values: dict[str, Any] = {key: sidecar.get(key) or None for key in (*_MUSIC_FIELDS, "keywords")}
    for key in ("moods", "keywords"):
        if isinstance(text := values[key], str):
            values[key] = [word.strip() for word in text.split(",") if word.strip()]
    try:
        values["bpm"] = float(values["bpm"] or "")
    except (TypeError, ValueError):  # such as "None", in AudioCraft's own examples
        values["bpm"] = None
    return MusicInfo(**vars(info), **values)


def sound_info(
    info: SegmentInfo, required: bool, fallback: Path | None, generator: np.random.Generator
) -> SoundInfo:
    """One of several descriptions is drawn."""
    text = _sidecar_with(("description",), info.meta, required, fallback).get("description")
    if isinstance(text, list) and text:
        text = text[generator.integers(len(text))]
    return SoundInfo(**vars(info), description=text or None)


def described(
    kind: str,
    required: bool,
    fallback: Path | None,
    info: SegmentInfo,
    generator: np.random.Generator,
) -> SegmentInfo:
    if kind == "sound":
        return sound_info(info, required, fallback, generator)
    return music_info(info, required) if kind == "music" else info
