"""Choosing a table's column of files, and its columns of captions or classes."""

import difflib
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import UserError
from ..rows import OtherTable, Row, chosen_column, columns_of, tidy
from .corpora import YOUTUBE_COLUMNS
from .matching import Finder, cleaned
from .media import CAPTION_COLUMNS, Choices, Medium
from .names import is_split

FILE_COLUMNS = (
    *("file_name", "filename", "file", "image", "image_path", "video", "video_path"),
    *("audio_path", "audio", "path", "file_path", "filepath", "audio_file", "audio_filepath"),
    *("wav_filename", "wav", "wav_path", "image_name", "image_file", "img", "img_path", "fname"),
    *("media_path", "video_file", "video_name", "name", "youtube_id", "ytid", "video_id"),
    *("videoid", "image_id", "utt_id", "key", "id"),
)
CLASS_COLUMNS = ("label", "class", "labels", "fine_label")
_OF_MEDIA = re.compile(r"photo|image|img|pic|video|clip|audio|sound|track|file|utt")
_SPLIT_COLUMNS = ("split", "subset", "set", "partition", "usage")
_ABOUT_THE_FILE = re.compile(
    r"author|artist|speaker|licen[cs]e|credit|date|url|source|error|photographer|manufacturer|owner"
)
_NUMBER = re.compile(r"[-+]?[\d.,:]*(e[-+]?\d+)?|true|false|none|nan", re.IGNORECASE)
_IN_CAPTIONS = ("raw", "caption", "text")  # the keys of a caption that is an object, in a list


class TextColumns(NamedTuple):
    names: tuple[str, ...] = ()
    are_classes: bool = False
    spare: str | None = None  # for the rows where those are empty
    guessed: bool = False  # by what they hold, since no name says so


def name_in(cell: Any) -> str:
    """The file's name in a cell, which Hugging Face wraps in an object."""
    cell = cell.get("path") if isinstance(cell, dict) else cell
    return "" if cell is None or isinstance(cell, list | dict) else str(cell)


def texts_in(cell: Any, where: str, column: str) -> list[str]:
    """The texts in a cell: none, one, or those of a list."""
    texts = []
    for text in cell if isinstance(cell, list) else [cell]:
        if isinstance(text, dict) and isinstance(cell, list):
            text = next((text[key] for key in _IN_CAPTIONS if key in text), text)
        if isinstance(text, list | dict):
            raise UserError(f"{where}: {column} must be a text, or a list of texts.")
        if text is not None and text == text and (text := tidy(str(text))):  # NaN is unequal
            texts.append(text)
    return texts


def is_prose(text: object) -> bool:
    """Whether a value reads like a caption: several words, or a script that needs no spaces."""
    text = text[0] if isinstance(text, list) and text else text
    return isinstance(text, str) and bool(
        re.search(r"[^\W\d]\S* +\S*[^\W\d]|[\u0e00-\ud7ff]", text)
    )


def file_column(table: Path, rows: Sequence[Row], finder: Finder, chosen: str | None) -> str:
    """The column that names files: one of names with suffixes, or else one with a known name."""
    columns, merits = columns_of(rows), {}
    if chosen:
        return chosen_column(table, columns, chosen)
    cells = {column: [cleaned(name_in(row.get(column))) for _, row in rows] for column in columns}
    columns = [column for column in columns if not any("://" in name for name in cells[column])]
    suffixed = [column for column in columns if any(map(finder.medium.has, cells[column]))]
    for column in suffixed or columns:
        names = set(filter(finder.knows, set(cells[column])))
        if column in finder.medium.text_columns or not (names or column in YOUTUBE_COLUMNS):
            continue
        if column in FILE_COLUMNS and column != "id":
            merits[column] = (3, -FILE_COLUMNS.index(column))
        elif _OF_MEDIA.search(column) and (suffixed or not re.search("_(?!id|n)", column)):
            merits[column] = (2, len(names))
        elif column.endswith("id") or not all(map(_NUMBER.fullmatch, names)):
            merits[column] = (1, len(names))
        elif column == columns[0] or len(names) == len(rows):  # it may be only the row's number
            merits[column] = (0, len(names))
    if not merits:
        raise OtherTable(table, f"names no {finder.medium.noun}")
    best, *rivals = (column for column, merit in merits.items() if merit == max(merits.values()))
    if any(cells[rival] != cells[best] for rival in rivals):
        raise UserError(
            f"{table} names files in {', '.join([best, *rivals])}. Choose one with --file-column."
        )
    return best


def split_columns(rows: Sequence[Row], of_file: str | None) -> tuple[str, ...]:
    """The columns that give each row's split: by their names, or since they hold nothing else."""
    found = []
    for column in columns_of(rows):
        if column in _SPLIT_COLUMNS or re.fullmatch(r"is_(test|val)\w*", column):
            found.append(column)
        elif column not in (of_file, *CLASS_COLUMNS, *CAPTION_COLUMNS):
            cells = [row[column] for _, row in rows if row.get(column)]
            found += [column] * bool(cells and all(map(is_split, cells)))
    return tuple(found)


def text_columns(
    table: Path,
    rows: Sequence[Row],
    taken: Collection[str | None],
    medium: Medium,
    choices: Choices,
) -> TextColumns:
    """The columns of captions or classes. There are none in a table of only names and numbers."""
    columns, wanted = columns_of(rows), choices.labels
    if choices.text_column:
        return TextColumns(
            (chosen_column(table, columns, choices.text_column),), wanted == "classes"
        )
    cells = {c: [row[c] for _, row in rows if row.get(c) not in (None, "", [])] for c in columns}
    cells = {column: own for column, own in cells.items() if own and column not in taken}
    numbered = [c for c in cells if re.fullmatch(r"(caption|text|description|prompt)_?\d+", c)]
    known = [column for column in medium.text_columns if column in cells][:1]
    if wanted != "classes" and (known or numbered):
        return TextColumns((*known, *numbered))
    classes = [column for column in CLASS_COLUMNS if column in cells]
    if classes and medium.has_classes and wanted != "captions":
        return TextColumns((classes[0],), are_classes=True)
    if all(column.isdecimal() for column in columns) and len(cells) == 1:
        numbers = all(
            _NUMBER.fullmatch(str(cell).strip()) for own in cells.values() for cell in own
        )
        classes_meant = wanted == "classes" or (numbers and medium.has_classes and not wanted)
        if classes_meant or medium.transcribed or not numbers:
            return TextColumns(tuple(cells), classes_meant, guessed=True)
    return TextColumns() if wanted == "classes" else _unnamed(table, cells, medium)


def _unnamed(table: Path, cells: dict[str, list[Any]], medium: Medium) -> TextColumns:
    """Choose among columns without a known name, by what they hold."""
    words = [
        column
        for column, own in cells.items()
        if any(isinstance(x, str | list) and not _NUMBER.fullmatch(str(x).strip()) for x in own)
    ]
    prose = [c for c in words if 2 * sum(map(is_prose, cells[c])) >= len(cells[c])]
    prose = [column for column in prose if not _ABOUT_THE_FILE.search(column)]
    hinted = [c for c in words if re.search(r"caption|prompt|descr|transcri|text|^alt$", c)]
    options = [column for column in hinted if "negative" not in column] or prose
    if medium.transcribed and all(column.isdecimal() for column in cells):
        return _transcripts(table, {column: cells[column] for column in prose or words})
    if len(options) > 1:
        raise UserError(
            f"{table} has texts in the columns {', '.join(options)}. Choose one with --text-column."
        )
    if words and not options:
        raise OtherTable(
            table, f"has no column such as text or caption. It has: {', '.join(words)}"
        )
    return TextColumns(tuple(options), guessed=bool(options and not hinted))


def _transcripts(table: Path, cells: dict[str, list[Any]]) -> TextColumns:
    """Choose in a speech list with no header. As in LJSpeech, a text's normal form follows it."""
    kinds = {column: len(set(map(str, own))) / len(own) for column, own in cells.items()}
    varied = [column for column in cells if 2 * kinds[column] > max(kinds.values())]  # no speakers
    if len(varied) < 2:
        return TextColumns(tuple(varied), guessed=True)
    first, second = (" ".join(map(str, cells[column][:5]))[:500].lower() for column in varied[:2])
    alike = difflib.SequenceMatcher(None, first, second, autojunk=False).ratio() > 0.5
    is_fuller = len(second) > len(first) / 2 and kinds[varied[1]] >= kinds[varied[0]]
    if not (alike or (is_fuller and not any(map(is_prose, cells[varied[0]])))):
        raise UserError(
            f"{table} has texts in the columns {', '.join(varied)}, and no header. Give the "
            "number of one with --text-column."
        )
    return TextColumns((varied[1],), spare=varied[0] if alike else None, guessed=True)
