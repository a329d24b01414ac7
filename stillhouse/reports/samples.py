"""Reading the samples that a run stored at one step, by prompt and by role."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..base import files, reading
from ..base.errors import UserError
from ..base.extras import need
from ..base.layout import TEACHER
from . import sheets
from .sample_metadata import SampleMetadata, read_metadata

REAL = ("real", "original")  # the roles of the data's own examples
UNCUT = "\0sheet"  # the subject of a row that holds a whole sheet
_VIDEO_WHITE = 200  # compression darkens the gaps between samples

Source = Path | np.ndarray  # a file, or a sheet's samples of one prompt: [seeds, T, H, W, 3]


class Row(NamedTuple):
    subject: str  # equal in the rows of two runs that show the same thing
    caption: str
    sources: dict[str, list[Source]]  # by role; the trained model is the last
    seeds: int = 1  # the samples that each model made for it


@dataclass
class Samples:
    stem: Path
    metadata: SampleMetadata
    rows: list[Row] = field(default_factory=list)
    fps: float = 1.0  # of a sheet of clips
    decoded_bytes: int = 0  # of a sheet, as a measure of what reading it costs

    @property
    def roles(self) -> list[str]:
        """The roles that have samples. The trained model is the last."""
        fullest_first = sorted(self.rows, key=lambda row: -len(row.sources))
        return list(dict.fromkeys(role for row in fullest_first for role in row.sources))

    def of(self, role: str) -> list[Source]:
        return [source for row in self.rows for source in row.sources.get(role, ())]

    def keyed(self) -> Iterator[tuple[tuple[str, int], Row]]:
        """Each row with a key, which tells the repeats of a prompt apart."""
        seen: Counter[str] = Counter()
        for row in self.rows:
            seen[row.subject] += 1
            yield (row.subject, seen[row.subject]), row


def read_samples(stem: Path) -> Samples:
    samples = Samples(stem, read_metadata(stem))
    trained = next(reversed(samples.metadata.costs), "model")
    for sheet in (stem.with_suffix(".png"), stem.with_suffix(".mp4")):
        if sheet.is_file():
            samples.rows += _sheet_rows(sheet, samples) or [Row(UNCUT, "", {trained: [sheet]})]
    samples.rows += [*_clip_rows(stem, samples.metadata, trained), *_sound_rows(stem, trained)]
    return samples


def read_frames(path: Path, most: int | None = None) -> tuple[np.ndarray, float]:
    """A picture's or a clip's frames [T, H, W, 3], at most `most` spread over it, and its rate."""
    try:
        if path.suffix == ".png":
            with Image.open(path) as picture:
                coloured = picture if picture.mode == "RGB" else picture.convert("RGB")
                return np.asarray(coloured)[None], 1.0
        av = need("av")
        with suppress(av.FFmpegError, IndexError), av.open(str(path.absolute())) as container:
            stream = container.streams.video[0]
            every = max(-(-stream.frames // most), 1) if most else 1
            chosen = itertools.islice(container.decode(stream), 0, None, every)
            if frames := [frame.to_ndarray(format="rgb24") for frame in chosen]:
                return np.stack(frames), float(stream.average_rate or 1)
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"Could not read {path.name}: {error}") from None
    raise UserError(f"Could not read {path.name} as a video.")


def _sheet_rows(path: Path, samples: Samples) -> list[Row]:
    """A row for each of a sheet's captions; none if it cannot be cut into its samples."""
    captions, roles = samples.metadata.captions, list(samples.metadata.costs)
    if not (captions and roles):
        return []
    try:
        frames, samples.fps = read_frames(path)
    except UserError:  # the checks of the whole file will say so
        return []
    samples.decoded_bytes = frames.nbytes
    white = 255 if path.suffix == ".png" else _VIDEO_WHITE
    if not (by_role := sheets.cut(frames, len(captions), [REAL[0], *roles], white)):
        return []
    seeds = by_role[roles[-1]].shape[1]
    return [
        Row(caption, caption, {role: [panel[n]] for role, panel in by_role.items()}, seeds)
        for n, caption in enumerate(captions)
    ]


def _clip_rows(stem: Path, metadata: SampleMetadata, trained: str) -> Iterator[Row]:
    if not (listed := stem / "captions.json").is_file():
        return
    teacher = stem.with_name(TEACHER)
    taught = read_metadata(teacher).key == metadata.key != ""
    folders = ({TEACHER: teacher} if taught else {}) | {trained: stem}
    for row in reading.read_json(listed):
        paths = {role: folder / Path(row["file_name"]).name for role, folder in folders.items()}
        yield Row(row["caption"], row["caption"], {k: [p] for k, p in paths.items() if p.is_file()})


def _sound_rows(stem: Path, trained: str) -> Iterator[Row]:
    """Rows of sounds. The picture of their spectrograms goes with the trained model's."""
    numbered = {path.stem for path in stem.glob("[0-9]*") if path.suffix in (".png", ".txt")}
    for number in sorted(filter(str.isdecimal, numbered), key=int):
        picture, text = stem / f"{number}.png", stem / f"{number}.txt"
        sounds = {p.stem.partition("_")[2]: p for p in sorted(stem.glob(f"{number}_*.wav"))}
        roles = sorted(sounds, key=lambda role: (role not in REAL, role == trained))
        sources: dict[str, list[Source]] = {role: [sounds[role]] for role in roles}
        if picture.is_file():
            sources.setdefault(roles[-1] if roles else "model", []).append(picture)
        caption = reading.read_text(text).strip() if text.is_file() else ""
        original = (files.sha256(sounds[role]) for role in roles if role in REAL)
        yield Row(caption or next(original, "sound"), caption, sources or {"model": []})
