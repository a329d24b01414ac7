"""What particular public corpora do in their own way."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...base import reading
from ...base.errors import UserError
from ..rows import Row
from .media import Medium
from .names import split_in

YOUTUBE_COLUMNS = ("youtube_id", "ytid")  # AudioCaps, MusicCaps
_FESTVOX = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')  # CMU Arctic
_TUX_PAINT = re.compile(r"^[a-z]{2,3}([_@]\w+)*\.utf8=.*$", re.MULTILINE)  # its translations
_TIMIT = re.compile(r"^0 \d+ ")  # the first and the last sample
_YOLO = re.compile(r"(\d++( [01]?\.\d++){4,}+\s*+)++")  # its boxes
_VOC = re.compile(r"[a-z]+_(train|val|trainval|test)\.txt")  # of one class
_COCO_SHAPES = ("instances_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_UNCHECKED = ("invalidated.tsv", "other.tsv", "reported.tsv", "clip_durations.tsv")  # Common Voice


class OwnRows(NamedTuple):
    rows: list[Row]
    companions: tuple[Path, ...] = ()


def own_rows(table: Path, medium: Medium) -> OwnRows | None:
    """Read a list that is no table: Kaldi's or Festvox's. None for any other."""
    if table.name == "wav.scp" and (texts := table.with_name("text")).is_file():
        return OwnRows(list(_kaldi(table, texts, medium)), (texts,))
    if table.name.endswith(".done.data"):
        rows = []
        for where, line in reading.filled_lines(table):
            if not (match := _FESTVOX.fullmatch(line)):
                raise UserError(f'{where} must be: ( ID "text" )')
            rows.append((where, {"file": match[1], "text": match[2].replace('\\"', '"')}))
        return OwnRows(rows)
    return None


def _kaldi(table: Path, texts: Path, medium: Medium) -> Iterator[Row]:
    if (segments := table.with_name("segments")).exists():
        raise UserError(f"{segments} names parts of recordings. Cut them into a file each first.")
    said = dict(_id_and_rest(line) for _, line in reading.filled_lines(texts))
    for where, line in reading.filled_lines(table):
        name, path = _id_and_rest(line)
        if path.endswith("|"):  # a command, which is never run
            path = next(filter(medium.has, path.split()), path)
        yield where, {"id": name, "file": path, "text": said.get(name)}


def _id_and_rest(line: str) -> tuple[str, str]:
    name, *rest = line.split(None, 1)
    return name, "".join(rest)


def names_to_try(names: list[str], rows: Sequence[Row], column: str) -> Iterator[list[str]]:
    """Yield the rows' names, and then those that YouTube's clips are usually saved under."""
    yield names
    if column in YOUTUBE_COLUMNS:
        starts = [str(row.get("start_time", row.get("start_s"))).strip() for _, row in rows]
        for form in ("Y{0}", "{0}_{1}", "Y{0}_{1}"):
            yield [form.format(*pair) for pair in zip(names, starts, strict=True)]


def is_passed_over(path: Path, beside: Collection[str]) -> bool:
    """Whether a corpus ships this table for another use. `beside` has its neighbours' names."""
    name = path.name.lower()
    if "validated.tsv" in beside and name.endswith(".tsv"):
        # `validated` also holds the speakers and the sentences of the test split.
        whole = name == "validated.tsv" and "train.tsv" in beside
        return whole or name in _UNCHECKED or name.endswith("validated_sentences.tsv")
    if "ImageSets" in path.parts and _VOC.fullmatch(name):
        return True
    return name.endswith((".book.tsv", "_stats.json")) or (
        name.startswith(_COCO_SHAPES) and name.endswith(".json")
    )


def split_of_table(table: Path) -> str | None:
    """The split in a table's name. Clotho calls its training split `development`."""
    return "train" if table.stem.endswith("_development") else split_in(table.name)


def sidecar_stem(stem: str) -> str:
    """The stem of a recording's transcript. VCTK has one for both of its microphones."""
    return re.sub(r"_mic[12]$", "", stem)


def sidecar_text(text: str, sidecar: Path) -> str:
    """A sidecar's caption, without what Tux Paint, TIMIT and YOLO keep there."""
    if _YOLO.fullmatch(text):
        return ""
    if _TIMIT.match(text) and any(sidecar.with_suffix(end).exists() for end in (".PHN", ".phn")):
        return _TIMIT.sub("", text)
    return _TUX_PAINT.sub("", text)
