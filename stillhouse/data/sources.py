"""Finding the pictures or clips in a user's folder, and their captions or classes."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..base import files, reading
from ..base.errors import UserError
from .prepared import Labels
from .tables import OtherTable, column, columns_of, read_rows, tidy

logger = logging.getLogger(__name__)

_TABLES = ("metadata.jsonl", "metadata.csv", "metadata.tsv", "videos2caption.json")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_FILE_COLUMNS = (
    *("file_name", "filename", "file", "image", "image_path", "path"),
    *("video", "video_path", "audio", "audio_path"),
)
_CAPTION_COLUMNS = ("text", "caption", "prompt", "description", "cap")
_CLASS_COLUMNS = ("label", "class")
_TRANSLATION = re.compile(r"^[a-z]{2,3}([_@]\w+)*\.utf8=.*$", re.MULTILINE)  # in Tux Paint's files


@dataclass(frozen=True)
class Medium:
    noun: str
    suffixes: tuple[str, ...]


PICTURES = Medium(
    "picture", (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")
)
VIDEOS = Medium(
    "clip", (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".gif")
)


@dataclass(frozen=True)
class Labelled:
    path: Path
    text: str  # its caption or class; empty if it has none


def find_labelled(
    source: Path, wanted: Labels | None, medium: Medium = PICTURES
) -> tuple[list[Labelled], Labels]:
    """Find a folder's media files and their labels.

    With `wanted` None, a table wins, then sibling `.txt` files, then subfolders.
    """
    if not source.is_dir():
        raise UserError(f"{source} is not a folder.")
    everything = files.visible_files(source)
    paths = [path for path in everything if path.suffix.lower() in medium.suffixes]
    if not paths:
        raise UserError(
            f"Found no {medium.noun} in {source}. Supported: {', '.join(medium.suffixes)}."
        )
    tables = [path for path in everything if _is_table(path)]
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
        texts, labels = _from_tables(tables, paths, wanted, medium)
        used |= set(tables)
    elif wanted == "captions" or (not wanted and len(siblings) > in_classes * len(paths) / 2):
        texts = {p: read_caption(note) for p, note in siblings.items()}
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
            logger.warning("Skipped %s: it is neither a %s nor a label in use.", path, medium.noun)

    found = []
    for path in paths:
        text = tidy(texts.get(path, ""))
        if labels == "classes" and not text:
            logger.warning("Skipped %s: it has no class.", path)
            continue
        if labels == "captions" and not text:
            logger.warning("%s has no caption, and trains with an empty one.", path)
        found.append(Labelled(path, text))
    if labels != "none" and not any(each.text for each in found):
        raise UserError(f"Found no {labels} for the {medium.noun}s in {source}. Try --labels none.")
    return found, labels


def _is_table(path: Path) -> bool:
    """Whether a file is a table of labels. A `metadata.json` often is not, so it is read."""
    if path.name.lower() != "metadata.json":
        return path.name.lower() in _TABLES
    try:
        column(path, columns_of(read_rows(path, _FILE_COLUMNS)), _FILE_COLUMNS)
    except OtherTable:
        return False
    return True


def read_caption(note: Path) -> str:
    return tidy(_TRANSLATION.sub("", reading.read_text(note)))


class Finder:
    """Finds the files that a table may mean: in any case, and without their folder or suffix."""

    def __init__(self, paths: list[Path]) -> None:
        self._exact = {_key(path): path for path in paths}
        self._named: dict[str, set[Path]] = defaultdict(set)
        for path in paths:
            for name in (path, path.with_suffix(""), path.name, path.stem):
                self._named[_loose(str(name))].add(path)

    def __call__(self, folder: Path, name: str) -> list[Path]:
        if (whole := _key(folder / name)) in self._exact:
            return [self._exact[whole]]
        return sorted(self._named.get(_loose(whole)) or self._named.get(_loose(name)) or ())


def read_captions(table: Path, paths: list[Path]) -> Iterator[tuple[Path, str]]:
    """Yield (file, caption) for each caption in a table.

    A file may have any number: in several rows, in a list, or in columns such as `caption_2`.
    """
    rows, find = read_rows(table, _FILE_COLUMNS), Finder(paths)
    columns = columns_of(rows)
    of_file = column(table, columns, _FILE_COLUMNS)
    numbered = [name for name in columns if re.fullmatch(r"caption_?\d+", name)]
    of_texts = dict.fromkeys([column(table, columns, (*_CAPTION_COLUMNS, *numbered)), *numbered])
    for where, row in rows:
        cells = (row.get(name) for name in of_texts)
        texts = [text for cell in cells for text in (cell if isinstance(cell, list) else [cell])]
        if any(isinstance(text, list | dict) for text in [row.get(of_file), *texts]):
            raise UserError(f"{where}: {of_file} and each caption must be one text.")
        given = str(row.get(of_file)).strip().replace("\\", "/")
        if len(found := find(table.parent, given)) != 1:
            logger.warning("Skipped %s: %d recordings have the name %r.", where, len(found), given)
            continue
        yield from ((min(found), tidy(str(t))) for t in texts if t is not None and tidy(str(t)))


def _key(path: Path) -> str:
    """A path in Unicode NFC: a Mac stores names decomposed, and a table has them as typed."""
    return unicodedata.normalize("NFC", str(path))


def _loose(key: str) -> str:
    return unicodedata.normalize("NFKC", key).casefold()


def _from_tables(
    tables: list[Path], paths: list[Path], wanted: Labels | None, medium: Medium
) -> tuple[dict[Path, str], Labels]:
    known = {_loose(_key(path)): path for path in paths} | {_key(p): p for p in paths}
    texts: dict[Path, str] = {}
    for table in tables:
        rows = read_rows(table, _FILE_COLUMNS)
        columns = columns_of(rows)
        if wanted is None:
            best = next((c for c in _CAPTION_COLUMNS + _CLASS_COLUMNS if c in columns), None)
            wanted = "classes" if best in _CLASS_COLUMNS else "captions"
        of_text = _CLASS_COLUMNS if wanted == "classes" else _CAPTION_COLUMNS
        file_column, text_column = (column(table, columns, c) for c in (_FILE_COLUMNS, of_text))
        folder = table.parent
        if (
            table.suffix.lower() == ".json" and (inner := folder / "videos").is_dir()
        ):  # FastVideo's layout
            known |= {_key(folder / p.relative_to(inner)): p for p in paths if inner in p.parents}
        for where, row in rows:
            name, text = row.get(file_column), row.get(text_column)
            if text_column == "cap" and isinstance(text, list) and text:
                if len(text) > 1:
                    logger.warning("%s has %d captions. The first is used.", where, len(text))
                text = text[0]
            if not isinstance(name, str) or isinstance(text, list | dict):
                raise UserError(f"{where}: {file_column} and {text_column} must each be one text.")
            key = _key(folder / name.strip().replace("\\", "/"))
            path, text = known.get(key) or known.get(_loose(key)), "" if text is None else text
            if path is None:
                logger.warning("Skipped %s: found no %s %r.", where, medium.noun, name)
            elif texts.setdefault(path, str(text)) != str(text):
                raise UserError(f"{where} gives {name} a second, different {text_column}.")
    assert wanted
    return texts, wanted
