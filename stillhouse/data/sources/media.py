"""The kinds of media, and one media file with all that is known of it."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..audio.files import SUFFIXES
from ..prepared import Labels

CAPTION_COLUMNS = (
    *("text", "caption", "prompt", "description", "cap", "captions", "texts", "prompts"),
    *("descriptions", "sentences", "sentence", "transcript", "transcription", "txt"),
)
_TRANSCRIPTS = (
    *("text", "transcript", "transcription", "sentence", "normalized_text", "text_normalized"),
    *("normalized_transcription", "txt", "caption"),
)
_SIDECARS = (
    *(".txt", ".caption", ".captions", ".cap", ".normalized.txt", ".original.txt"),
    *(".caption.txt", ".lab", ".text", ".transcript", ".prompt", ".tags"),
)
_SAMPLE_BYTES = 4096
_UNCOMPRESSED = (".bmp", ".tif", ".tiff")  # an edit changes neither their size nor most bytes


@dataclass(frozen=True)
class Medium:
    noun: str
    suffixes: tuple[str, ...]
    text_columns: tuple[str, ...] = CAPTION_COLUMNS  # of a table, best first
    json_keys: tuple[str, ...] = CAPTION_COLUMNS  # of a sidecar, best first
    sidecars: tuple[str, ...] = (*_SIDECARS, ".json")  # best first
    has_classes: bool = True  # folders or a `label` column may stand in for captions
    merges_tables: bool = False  # two tables may give one file different captions
    transcribed: bool = False  # its texts are the words that are spoken

    def has(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)


PICTURES = Medium(
    "picture", (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")
)
VIDEOS = Medium(
    "clip", (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".gif")
)
SOUNDS = Medium(
    "recording",
    SUFFIXES,
    json_keys=("description", *CAPTION_COLUMNS),
    sidecars=(".json", *_SIDECARS),
    has_classes=False,
    merges_tables=True,
)
SPEECH = Medium(
    "recording", SUFFIXES, _TRANSCRIPTS, _TRANSCRIPTS, has_classes=False, transcribed=True
)


def is_media(name: str) -> bool:
    return any(medium.has(name) for medium in (PICTURES, VIDEOS, SOUNDS))


@dataclass(frozen=True)
class Choices:
    """What a user has settled about the labels. None leaves it to what is found."""

    labels: Labels | None = None
    captions: str | None = None  # a table, a folder of sidecars, or the sidecars' suffix
    file_column: str | None = None
    text_column: str | None = None


@dataclass(frozen=True, slots=True)
class Member:
    """A file's place in a tar or a Parquet file."""

    archive: Path
    position: int  # its first byte, or its row
    size: int = 0  # in a tar
    stamp: str = ""  # likewise
    column: str | None = None  # in a Parquet file


@dataclass(frozen=True, slots=True)
class Listing:
    """A table's row, or a sidecar, that gives a file its texts."""

    table: Path | None  # None for a sidecar
    where: str
    name: str  # of the file, as it is written there
    cells: dict[str, Any]
    texts: tuple[str, ...]


@dataclass(eq=False, slots=True)
class MediaFile:
    path: Path  # absolute. That of a member goes on from its archive's
    member: Member | None = None
    name: str = ""  # its path from the source, if it is in there
    texts: tuple[str, ...] = ()  # its captions, or its class
    split: str | None = None  # train, valid or test, if the source says
    listings: list[Listing] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.texts[0] if self.texts else ""


def content_stamp(file: IO[bytes], size: int) -> str:
    """A short hash that changes with a file's content: of its size, its ends and its middle."""
    digest, done = hashlib.blake2b(str(size).encode(), digest_size=8), 0
    for offset in (0, size // 2, size - _SAMPLE_BYTES):
        file.seek(done := max(offset, done))  # never backwards, which is slow in a packed tar
        digest.update(piece := file.read(_SAMPLE_BYTES))
        done += len(piece)
    return digest.hexdigest()


def stamp_of(path: Path) -> str:
    try:
        with path.open("rb", buffering=0) as file:
            stamp = content_stamp(file, (stat := os.fstat(file.fileno())).st_size)
    except OSError:  # it is skipped, with the reason, when it is read
        return ""
    return f"{stamp} {stat.st_mtime_ns}" if path.suffix.lower() in _UNCOMPRESSED else stamp
