"""A run's samples at one step, as data that a page can hold."""

import base64
import io
import wave
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ..base import reading
from ..base.layout import TEACHER
from .sample_metadata import SampleMetadata, read_metadata

_KINDS = {".png": "image/png", ".mp4": "video/mp4", ".wav": "audio/wav"}
_SPECTROGRAM_BYTES = 60_000
_LEAST_SIDE = 256
_WAV_HEADER_BYTES, _LEAST_S = 44, 0.25

Contents = dict[str, tuple[str, bytes]]  # by label, each with its kind


class Medium(NamedTuple):
    label: str
    kind: str  # image, video or audio
    address: str


class Row(NamedTuple):
    caption: str
    media: list[Medium]


@dataclass
class Gallery:
    step: int
    stem: Path
    metadata: SampleMetadata
    rows: list[Row] = field(default_factory=list)
    left_out: int = 0  # rows, for their size
    nbytes: int = 0


def gallery_of(stem: Path, step: int, room: int) -> Gallery:
    """A gallery of the first rows of samples that fit into `room` bytes."""
    gallery = Gallery(step, stem, read_metadata(stem))
    for caption, paths in _rows(stem):
        if gallery.left_out:
            gallery.left_out += 1
            continue
        picture_room = room if len(paths) == 1 else min(_SPECTROGRAM_BYTES, room // 2)
        contents = {label: _content(path, picture_room) for label, path in paths.items()}
        if not gallery.rows and _size(contents) > room:
            contents = _cut_short(contents, room)
        if gallery.nbytes + (size := _size(contents)) > room:
            gallery.left_out = 1
            continue
        media = [
            Medium(
                label, kind.split("/")[0], f"data:{kind};base64,{base64.b64encode(data).decode()}"
            )
            for label, (kind, data) in contents.items()
        ]
        gallery.rows.append(Row(caption, media))
        gallery.nbytes += size
    return gallery


def _size(contents: Contents) -> int:
    return sum(len(data) for _, data in contents.values())


def _cut_short(contents: Contents, room: int) -> Contents:
    """Shorten each sound to fit `room`, unless that would leave less than a moment of it."""
    sounds = {label: own for label, own in contents.items() if own[0] == _KINDS[".wav"]}
    rest, cut = {k: own for k, own in contents.items() if k not in sounds}, {}
    for label, (kind, data) in sounds.items():
        whole, share = wave.Wave_read(io.BytesIO(data)), (room - _size(rest)) // len(sounds)
        form = whole.getparams()
        frames = min((share - _WAV_HEADER_BYTES) // (form.nchannels * form.sampwidth), form.nframes)
        if frames < min(_LEAST_S * form.framerate, form.nframes):
            return contents
        with wave.open(buffer := io.BytesIO(), "wb") as start:
            start.setparams(form)
            start.writeframes(whole.readframes(frames))
        cut[f"{label} (first {frames / form.framerate:.1f} s)"] = kind, buffer.getvalue()
    return cut | rest


def _rows(stem: Path) -> Iterator[tuple[str, dict[str, Path]]]:
    """Yield captioned rows: a sheet, clips beside the teacher's, or sounds with spectrograms."""
    for sheet in (stem.with_suffix(".png"), stem.with_suffix(".mp4")):
        if sheet.is_file():
            yield "", {"": sheet}
    if (listed := stem / "captions.json").is_file():
        teacher, rows = stem.with_name(TEACHER), reading.read_json(listed)
        taught = read_metadata(teacher).key == read_metadata(stem).key != ""
        for name, caption in ((Path(row["file_name"]).name, row["caption"]) for row in rows):
            pair = (
                {TEACHER: teacher / name, "student": stem / name} if taught else {"": stem / name}
            )
            yield caption, {label: path for label, path in pair.items() if path.is_file()}
    numbered = {path.stem for path in stem.glob("[0-9]*") if path.suffix in (".png", ".txt")}
    for number in sorted(filter(str.isdecimal, numbered), key=int):
        picture, text = stem / f"{number}.png", stem / f"{number}.txt"
        sounds = {p.stem.partition("_")[2]: p for p in sorted(stem.glob(f"{number}_*.wav"))}
        caption = reading.read_text(text).strip() if text.is_file() else ""
        yield caption, sounds | ({"": picture} if picture.is_file() else {})


def _content(path: Path, room: int) -> tuple[str, bytes]:
    """A file's media type and bytes. A picture beyond `room` becomes a JPEG, and then smaller."""
    kind, data = _KINDS[path.suffix], path.read_bytes()
    if path.suffix == ".png" and len(data) > room:
        picture = Image.open(io.BytesIO(data)).convert("RGB")
        while len(data) > room and max(picture.size) > _LEAST_SIDE:
            picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
            kind, data, picture = "image/jpeg", buffer.getvalue(), picture.reduce(2)
    return kind, data
