"""Finding the pictures in a user's folder, and what each is said to show."""

import csv
import io
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base import files
from ..base.errors import UserError
from .prepared import Labels

logger = logging.getLogger(__name__)

PICTURES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")
_TABLES = ("metadata.jsonl", "metadata.csv")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_FILE_COLUMNS = ("file_name", "filename", "file", "image", "image_path", "path")
_CAPTION_COLUMNS = ("text", "caption", "prompt", "description")
_CLASS_COLUMNS = ("label", "class")
_TRANSLATION = re.compile(r"^[a-z]{2,3}([_@]\w+)*\.utf8=.*$", re.MULTILINE)  # in Tux Paint's files


@dataclass(frozen=True)
class Picture:
    path: Path
    text: str  # its caption or class; empty if it has none


def find_pictures(source: Path, wanted: Labels | None) -> tuple[list[Picture], Labels]:
    """With `wanted` None, a table wins, then sibling `.txt` files, then subfolders."""
    if not source.is_dir():
        raise UserError(f"{source} is not a folder.")
    everything = files.visible_files(source)
    paths = [path for path in everything if path.suffix.lower() in PICTURES]
    if not paths:
        raise UserError(f"Found no picture in {source}. It reads {', '.join(PICTURES)}.")
    tables = [path for path in everything if path.name.lower() in _TABLES]
    notes = {_key(p.with_suffix("")): p for p in everything if p.suffix.lower() == ".txt"}
    siblings = {p: note for p in paths if (note := notes.get(_key(p.with_suffix(""))))}
    siblings |= {p: note for p in paths if (note := notes.get(_key(p)))}  # cat.png.txt
    root = Path(os.path.commonpath([path.parent for path in paths]))
    root = root.parent if root != source and all(p.parent == root for p in paths) else root
    folders = {p: p.relative_to(root).parts[0] for p in paths if p.parent != root}
    in_classes = len(set(folders.values())) > 1

    texts: Mapping[Path, str] = {}
    labels: Labels = "none"
    used = set(paths)
    if tables and wanted != "none":
        texts, labels = _from_tables(tables, paths, wanted)
        used |= set(tables)
    elif wanted == "captions" or (not wanted and len(siblings) > in_classes * len(paths) / 2):
        texts = {p: _TRANSLATION.sub("", files.read_text(note)) for p, note in siblings.items()}
        labels, used = "captions", used | set(siblings.values())
    elif wanted == "classes" or (not wanted and in_classes):
        if not wanted and {name.lower() for name in folders.values()} <= _SPLITS:
            raise UserError(
                f"The folders in {root} are splits, not classes. Prepare each on its own, for "
                "datasource.train and datasource.valid."
            )
        texts, labels = folders, "classes"
    for path in everything:
        if path not in used:
            logger.warning("Skipped %s: it is neither a picture nor a label in use.", path)

    pictures = []
    for path in paths:
        text = unicodedata.normalize("NFC", " ".join(texts.get(path, "").split()))
        if labels == "classes" and not text:
            logger.warning("Skipped %s: it has no class.", path)
            continue
        if labels == "captions" and not text:
            logger.warning("%s has no caption, and trains with an empty one.", path)
        pictures.append(Picture(path, text))
    if labels != "none" and not any(picture.text for picture in pictures):
        raise UserError(f"Found no {labels} for the pictures in {source}. Try --labels none.")
    return pictures, labels


def _key(path: Path) -> str:
    """A Mac stores names decomposed, and a table has them as they were typed."""
    return unicodedata.normalize("NFC", str(path))


def _loose(key: str) -> str:
    return unicodedata.normalize("NFKC", key).casefold()


def _from_tables(
    tables: list[Path], paths: list[Path], wanted: Labels | None
) -> tuple[dict[Path, str], Labels]:
    known = {_loose(_key(path)): path for path in paths} | {_key(p): p for p in paths}
    texts: dict[Path, str] = {}
    for table in tables:
        rows = list(_rows(table))
        columns = list(dict.fromkeys(column for _, row in rows for column in row))
        if wanted is None:
            best = next((c for c in _CAPTION_COLUMNS + _CLASS_COLUMNS if c in columns), None)
            wanted = "classes" if best in _CLASS_COLUMNS else "captions"
        of_text = _CLASS_COLUMNS if wanted == "classes" else _CAPTION_COLUMNS
        file_column, text_column = (_column(table, columns, c) for c in (_FILE_COLUMNS, of_text))
        for line, row in rows:
            name, text, where = row.get(file_column), row.get(text_column), f"{table}, line {line}"
            if not isinstance(name, str) or isinstance(text, list | dict):
                raise UserError(f"{where}: {file_column} and {text_column} must each be one text.")
            key = _key(table.parent / name.strip().replace("\\", "/"))
            path, text = known.get(key) or known.get(_loose(key)), "" if text is None else text
            if path is None:
                logger.warning("Skipped %s: found no picture %r.", where, name)
            elif texts.setdefault(path, str(text)) != str(text):
                raise UserError(f"{where} gives {name} a second, different {text_column}.")
    assert wanted
    return texts, wanted


def _column(table: Path, columns: list[str], names: tuple[str, ...]) -> str:
    for name in names:
        if name in columns:
            return name
    raise UserError(
        f"{table} needs one of the columns {', '.join(names)}. It has: {', '.join(columns)}."
    )


def _name(column: object) -> str:
    return re.sub(r"[\s-]+", "_", str(column).strip().lower())


def _rows(table: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its line number."""
    text = files.read_text(table)
    if table.suffix.lower() == ".csv":
        yield from _csv_rows(table, text)
        return
    for number, line in enumerate(text.split("\n"), start=1):
        if line := line.strip().lstrip("\ufeff"):
            try:
                yield number, {_name(key): value for key, value in json.loads(line).items()}
            except (ValueError, AttributeError):
                raise UserError(f"{table}, line {number} is not one JSON object.") from None


def _csv_rows(table: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The header is the first line that names a file column, and it shows the delimiter."""
    lines = text.split("\n")
    candidates = ((n, d) for n in range(min(len(lines), 20)) for d in ",;\t|")
    for skipped, delimiter in candidates:
        cells = next(csv.reader([lines[skipped]], delimiter=delimiter, skipinitialspace=True), [])
        header = list(map(_name, cells))
        if len(header) > 1 and not set(header).isdisjoint(_FILE_COLUMNS):
            break
    else:
        raise UserError(f"{table} needs a header such as file_name,text.")
    body = io.StringIO("\n".join(lines[skipped + 1 :]))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    start = skipped + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"more cells than columns. Quote a text that has {delimiter!r}")
            if any(re.search(rf"\n.*\.\w+{re.escape(delimiter)}", cell) for cell in cells):
                raise csv.Error("a quote is not closed, and swallows the next row")
            if any(cell.strip() for cell in cells):
                yield start, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            start = skipped + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(f"{table}, line {start}: {error}.") from None
