"""Finding the recordings in a user's list or folder, and their transcripts."""

import csv
import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...base import files, reading
from ...base.errors import UserError
from ..audio.files import SUFFIXES
from ..audio.manifest import Recording
from ..audio.sidecars import sibling_text
from ..sources import Finder
from ..tables import OtherTable, Row, column, columns_of, read_rows, tidy
from .shards import check_label

logger = logging.getLogger(__name__)

_TABLES = (".jsonl", ".csv", ".tsv")
_FILE_COLUMNS = (
    "audio_path",
    "audio",
    "path",
    "file_name",
    "filename",
    "file",
    "audio_file",
    "wav_filename",
)
_TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence")
_OPTIONAL = ("language_id", "instruct", "text_pinyin", "clean_start_token_idx")


class Spoken(NamedTuple):
    label: dict[str, Any]
    recording: Recording


def spoken(recording: Recording, name: str) -> Spoken:
    """Label a built-in recording from its metadata."""
    notes = recording.notes() or {}
    kept = {key: notes[key] for key in ("text", *_OPTIONAL) if key in notes}
    return Spoken({"id": name, **kept}, recording)


def find_speech(source: Path) -> list[Spoken]:
    """Find recordings and texts: in a table, a folder's one table, or sibling `.txt` files."""
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    tables = [p for p in sorted(source.glob("[!.]*")) if p.suffix.lower() in _TABLES]
    tables = (
        [source]
        if source.is_file()
        else [p for p in tables if p.stem.lower() == "metadata"] or tables
    )
    if len(tables) > 1:
        raise UserError(
            f"{source} has several lists ({', '.join(p.name for p in tables)}). Name one."
        )
    found: dict[str, Spoken] = {}
    for where, label, path in _listed(tables[0]) if tables else _beside(source):
        check_label(label, where)
        label["text"] = tidy(label["text"])
        if not label["text"]:
            logger.warning("Skipped %s: it has no text.", where)
        elif (
            found.setdefault(label["id"], Spoken(label, Recording(str(path), 0, 0))).label
            is not label
        ):
            raise UserError(f"{where} has the id {label['id']!r} a second time.")
    if not found:
        raise UserError(
            f"Found no recording with a text in {source}. Give a JSONL list, a metadata.csv, "
            "or audio with sibling .txt files."
        )
    return list(found.values())


def _beside(folder: Path) -> Iterator[tuple[str, dict[str, Any], Path]]:
    for path in files.visible_files(folder, SUFFIXES):
        name = path.relative_to(folder).with_suffix("").as_posix()
        yield str(path), {"id": name, "text": sibling_text(path) or ""}, path.absolute()


def _listed(table: Path) -> Iterator[tuple[str, dict[str, Any], Path]]:
    try:
        rows = read_rows(table, _FILE_COLUMNS)
    except OtherTable:
        if table.suffix.lower() == ".json":
            raise
        rows = _ljspeech(table)
    nearby = functools.cache(lambda: Finder(files.visible_files(table.parent, SUFFIXES)))
    columns = columns_of(rows)
    of_file, of_text = (column(table, columns, c) for c in (_FILE_COLUMNS, _TEXT_COLUMNS))
    for where, row in rows:
        if not isinstance(name := row.get(of_file), str) or not name.strip():
            raise UserError(f"{where} needs one text as its {of_file}.")
        given = Path(name.strip().replace("\\", "/")).expanduser()
        found = [path for path in (table.parent / given, given) if path.is_file()][:1]
        if len(found := found or nearby()(table.parent, str(given))) > 1:
            raise UserError(f"{where}: {name!r} could be {found[0]} or {found[1]}.")
        bare = given.with_suffix("") if given.suffix.lower() in SUFFIXES else given
        label = {key: row[key] for key in ("id", *_OPTIONAL) if row.get(key) not in (None, "")}
        if str(start := label.get("clean_start_token_idx")).isdecimal():  # a CSV has only texts
            label["clean_start_token_idx"] = int(str(start))
        text = "" if row.get(of_text) is None else row[of_text]
        label = {"id": bare.as_posix().lstrip("/"), "text": text} | label
        yield where, label, (found[0] if found else table.parent / given).absolute()


def _ljspeech(table: Path) -> list[Row]:
    """Read LJSpeech's `ID|text` or `ID|text|normalised text` lines: no header, quotes kept."""
    rows, lengths = list[Row](), [0, 0]
    for number, line in enumerate(reading.read_lines(table), start=1):
        if not (line := line.strip().rstrip("|")):
            continue
        name, *texts = (
            next(csv.reader([line], delimiter="|")) if line[0] == '"' else line.split("|")
        )
        if len(texts) > 2 or ("|" not in line and not rows):
            raise UserError(
                f"{table}, line {number} must be ID|text or ID|text|normalised text, unless the "
                "file has a header such as audio_path,text."
            )
        if len(texts) == 2:
            lengths = [total + len(text) for total, text in zip(lengths, texts, strict=True)]
        rows.append((f"{table}, line {number}", {"file": name, "text": "".join(texts[-1:])}))
    if lengths[1] < lengths[0] / 2:  # such as the name of a speaker
        raise UserError(
            f"The third column of {table} is no normalised form of the second. Say which is the "
            "text with a header, such as audio_path|text|speaker."
        )
    return rows
