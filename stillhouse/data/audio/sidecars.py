"""A segment's metadata: its position, and for music and sounds what their sidecars say."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...base import reading
from ...base.errors import UserError
from ..rows import column_name, tidy
from ..sources.sidecars import read_caption
from .manifest import Recording

_TEXTS = (".txt", ".TXT")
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
    reworded: bool = False  # by an augmentation
    mixed: bool = False  # with a second recording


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
    """Read a recording's sidecar: from its archive, the `.json` beside it, or `fallback`."""
    if (notes := recording.notes()) is not None:
        return notes
    beside = Path(recording.path).with_suffix(".json")
    if where := recording.info_path:
        archive, _, member = where.rpartition(":")
        try:
            with zipfile.ZipFile(archive) as opened, opened.open(member) as file:
                data = file.read(reading.SMALL_BYTES + 1)
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise UserError(f"Cannot read {where}: {error}") from None
        if len(data) > reading.SMALL_BYTES:
            raise reading.too_large(where, reading.SMALL_BYTES)
        content = reading.parse_json(reading.decoded(data, where), where)
    else:
        places = [
            beside,
            beside.with_suffix(".JSON"),
            *([fallback / beside.name] if fallback else []),
        ]
        if (path := next(filter(Path.is_file, places), None)) is None:
            return None
        where, content = str(path), reading.read_json(path, reading.SMALL_BYTES)
    if not isinstance(content, dict):
        raise UserError(f"{where} must hold one JSON object.")
    return {column_name(key): value for key, value in content.items()}


def sibling_text(path: Path) -> str | None:
    places = (Path(f"{stem}{end}") for stem in (path.with_suffix(""), path) for end in _TEXTS)
    return next(map(read_caption, filter(Path.is_file, places)), None)


def captions_beside(path: Path) -> tuple[str, ...]:
    """The captions that training reads from the sidecars of a recording, if they can be read."""
    try:
        found = read_description("sound", Recording(str(path), 0, 0), False, None).get(
            "description"
        )
    except UserError:
        return ()
    return tuple(map(str, found if isinstance(found, list) else filter(None, [found])))


def _cleaned(value: Any) -> Any:
    """Tidy a metadata value. Placeholders, like AudioCraft's "None", become None."""
    if isinstance(value, list | tuple):
        return list(filter(None, map(_cleaned, value))) or None
    if isinstance(value, str | float) and tidy(str(value)).lower() in ("", "none", "nan"):
        return None
    return tidy(value) if isinstance(value, str) else value


def read_description(
    kind: str, recording: Recording, required: bool, fallback: Path | None
) -> dict[str, Any]:
    """A recording's metadata, with the caption from the manifest, the sidecar or a `.txt` file."""
    sidecar, path = read_sidecar(recording, fallback), Path(recording.path)
    if recording.notes() is not None:
        return sidecar or {}
    notes = {key: _cleaned(value) for key, value in (sidecar or {}).items()}
    if caption := _cleaned(recording.description) or notes.get("description") or sibling_text(path):
        if any(
            isinstance(each, dict | list)
            for each in (caption if isinstance(caption, list) else [caption])
        ):
            raise UserError(f"The description of {path} must be a text, or a list of texts.")
        notes["description"] = caption
    is_audiocrafts = kind == "music" and notes.keys() & set(_MUSIC_FIELDS) != {"description"}
    fields = _MUSIC_FIELDS if is_audiocrafts else ("description",)
    if required and sidecar is not None and (missing := [f for f in fields if f not in notes]):
        raise UserError(
            f"The sidecar of {recording.path} lacks {', '.join(missing)}. Add that, or set "
            "dataset.info_fields_required=false."
        )
    return notes


def info_of(
    kind: str,
    info: SegmentInfo,
    required: bool,
    fallback: Path | None,
    generator: np.random.Generator,
) -> SoundInfo:
    """A segment's info with its metadata. If it has several descriptions, one is drawn."""
    notes = read_description(kind, info.meta, required, fallback)
    if isinstance(text := notes.get("description"), list) and text:
        text = text[generator.integers(len(text))]
    description = str(text) if text else None
    if kind == "sound":
        return SoundInfo(**vars(info), description=description)
    values: dict[str, Any] = {key: notes.get(key) or None for key in (*_MUSIC_FIELDS, "keywords")}
    for key in ("moods", "keywords"):
        if isinstance(text := values[key], str):
            values[key] = [word.strip() for word in text.split(",") if word.strip()]
    try:
        values["bpm"] = float(values["bpm"] or "")
    except (TypeError, ValueError):
        values["bpm"] = None
    values["description"] = description
    return MusicInfo(**vars(info), **values)
