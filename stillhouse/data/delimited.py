"""Tables in lines of text: CSV, TSV, bar-separated, or a file's name followed by its text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..base import reading
from ..base.errors import UserError
from .rows import OtherTable, Row, column_name

_DELIMITERS = ",;\t|"
_AFTER_NAME = ": "  # these end a file's name, and are part of the text from then on
_TITLE_LINES = 20  # above a header, at most
_RIVAL_LINES = 3  # below a line that may be a title, in which the header may be
_COMMON_WORDS = ("text", "description")  # columns' names that a row may hold too, as a category
_OF_PROMPTS = re.compile(r"(?!neg)\w*(prompt|caption)\w*( \(\w+\))?", re.IGNORECASE)
_SAMPLED_LINES = 50
_DATA = re.compile(r"[\d.]+|.+\.[a-z]\w{1,3}")  # a number or a file's name, which no header has


@dataclass(frozen=True)
class Expected:
    """What a reader knows of a table before it is read."""

    columns: tuple[str, ...]  # one of these marks the header
    names_file: Callable[[str], bool] | None = None  # None for prompts, whose rows name no file
    literal_quotes: bool = False  # a quotation mark that does not close is part of the text


class _Header(NamedTuple):
    line: int  # its index
    delimiter: str
    names: list[str]


def delimited_rows(path: Path, expected: Expected) -> list[Row]:
    """Read a table's rows. If it has no header, its columns are named 1, 2 and so on."""
    lines = [re.sub(r"^```\w*\s*$", "", line) for line in reading.read_lines(path)]  # if pasted
    lines = [line.lstrip("\ufeff") for line in lines]  # joined files keep their marks
    if header := _header(path, lines, expected):
        return list(_headed_rows(path, lines, header, expected))
    if not expected.names_file:
        raise OtherTable(path, f"needs a header such as {expected.columns[0]}")
    delimiter = _delimiter(path, [line.strip() for line in lines], expected.names_file)
    return [
        (f"{path}, line {start + 1}", {str(n): cell for n, cell in enumerate(cells, start=1)})
        for start, cells in _bare_rows(path, lines, delimiter, expected)
    ]


def _header(path: Path, lines: list[str], expected: Expected) -> _Header | None:
    """Find the line that names a known column. A title above it may name one too."""
    filled = (n for n, line in enumerate(lines) if 0 < len(line.strip()) < csv.field_size_limit())
    top = list(itertools.islice(filled, _TITLE_LINES + 1))
    found: list[tuple[tuple[int, ...], int, _Header]] = []
    for place, delimiter in itertools.product(range(min(len(top), _TITLE_LINES)), _DELIMITERS):
        cells, *below = (_plain_cells(lines[n], delimiter) for n in top[place : place + 2])
        names = list(map(column_name, cells))
        like = [bool(not expected.names_file and _OF_PROMPTS.fullmatch(c.strip())) for c in cells]
        known = [n for n, fits in zip(names, like, strict=True) if fits or n in expected.columns]
        if not known or (expected.names_file and _is_data(cells, known, expected.names_file)):
            continue
        distance = place - found[0][1] if found else 0
        if distance > _RIVAL_LINES or (distance and [len(cells)] != list(map(len, below))):
            continue
        follows_header = distance and any(sum(map(bool, h.names)) > 1 for *_, h in found)
        is_row = follows_header or any(cell.strip().isdecimal() for cell in cells)
        if is_row and len(known) == 1 and known[0] in _COMMON_WORDS:
            continue
        in_prose = ", " in lines[top[place]] and len(known) == 1
        merit = (not in_prose, len(known), sum(map(bool, names)), not known[0].endswith("s"))
        found.append((merit, place, _Header(top[place], delimiter, names)))
    if not found:
        return None
    header = max(found, key=lambda each: each[0])[2]
    if twice := next((n for n, count in Counter(header.names).items() if n and count > 1), None):
        raise UserError(f"{path}, line {header.line + 1}: two columns are named {twice}.")
    return header


def _is_data(cells: list[str], known: list[str], names_file: Callable[[str], bool]) -> bool:
    """Whether a line that has a column's name is a row all the same, such as `7.png,text`."""
    if len(known) > 1:
        return False
    others = [cell.strip() for cell in cells if cell.strip() and column_name(cell) not in known]
    return not others or any(_DATA.fullmatch(cell) or names_file(cell) for cell in others)


def _plain_cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _headed_rows(
    path: Path, lines: list[str], header: _Header, expected: Expected
) -> Iterator[Row]:
    delimiter, names = header.delimiter, header.names
    for start, cells in _split(path, lines, header.line + 1, delimiter, expected, len(names) == 1):
        if list(map(column_name, cells)) == names and len(names) > 1:  # tables that were joined
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(
                f"{path}, line {start + 1}: more cells than columns. Quote a text that has "
                f"{delimiter!r}."
            )
        cells += [""] * (len(names) - len(cells))
        yield f"{path}, line {start + 1}", dict(zip(names, cells, strict=False))


def _delimiter(path: Path, lines: list[str], names_file: Callable[[str], bool]) -> str | None:
    """The delimiter that sets most files' names apart. None if each line is only a name."""
    hits = Counter[str | None]()
    for line in filter(None, lines):
        for delimiter in "\t|,;":
            cells = [cell.strip('" ') for cell in line.split(delimiter)]
            # In prose, a word between two commas may happen to be a file's name.
            tried = cells if delimiter in "\t|" else [cells[0], *filter(_has_digit_or_dot, cells)]
            hits[delimiter] += len(cells) > 1 and any(map(names_file, tried))
        hits[None] += names_file(line.strip('"'))
        for delimiter in _AFTER_NAME:
            name, _, text = line.partition(delimiter)
            hits[delimiter] += bool(text) and names_file(name.strip())
        if max(hits.values()) >= _SAMPLED_LINES:
            break
    if not hits.total():
        raise OtherTable(path, "names none of the files")
    best = max(hits, key=hits.__getitem__)
    if best and best in _AFTER_NAME:
        names = [line.partition(best)[0].strip() for line in lines if line]
        like_ids = (len(name) > 4 and not name.isalpha() for name in filter(names_file, names))
        is_prose = len(set(filter(names_file, names))) < 0.75 * len(names) or "prompt" in path.name
        if is_prose and not all(like_ids):
            raise OtherTable(path, "names none of the files")  # it is prose, such as `a red kite`
    return best


def _has_digit_or_dot(cell: str) -> bool:
    return bool(re.search(r"[\d.]", cell))


def _bare_rows(
    path: Path, lines: list[str], delimiter: str | None, expected: Expected
) -> list[tuple[int, list[str]]]:
    filled = [(number, line.strip()) for number, line in enumerate(lines) if line.strip()]
    if delimiter is None:
        return [(number, [line.strip('"')]) for number, line in filled]
    if delimiter in _AFTER_NAME:
        return [(number, line.split(delimiter, 1)) for number, line in filled]
    rows = list(_split(path, lines, 0, delimiter, expected))
    for _, cells in rows:
        while not cells[-1].strip():
            cells.pop()
    assert expected.names_file
    widths = {len(cells) for _, cells in rows if expected.names_file(cells[0].strip())} - {1}
    in_prose = all(re.match(r"[^,]+,[^ ,][^,]*, ", lines[n]) for n, _ in rows)
    if delimiter in ",;" and (len(widths) > 1 or in_prose):  # the texts have commas of their own
        return [
            (n, cells if len(cells) < 3 or '"' in lines[n] else lines[n].split(delimiter, 1))
            for n, cells in rows
        ]
    return rows


def _split(
    path: Path,
    lines: list[str],
    start: int,
    delimiter: str,
    expected: Expected,
    one_column: bool = False,
) -> Iterator[tuple[int, list[str]]]:
    """Yield the index of each row's first line, and its cells."""
    while start < len(lines):
        try:
            cells, count = _row(lines, start, delimiter, expected)
        except csv.Error as error:
            raise UserError(f"{path}, line {start + 1}: {error}.") from None
        line = lines[start].strip()
        if one_column and count == 1 and not (line[:1] == line[-1:] == '"' and len(cells) == 1):
            cells = [line.rstrip(delimiter)]  # commas and quotes are the text's own
        if any(cell.strip() for cell in cells):
            yield start, cells
        start += count


def _row(lines: list[str], start: int, delimiter: str, expected: Expected) -> tuple[list[str], int]:
    """Split the row that begins at `start`, and count its lines.

    A quoted cell may go on over several lines, but never over one that names a file.
    """

    never_joins, unclosed = expected.literal_quotes and delimiter in "\t|", False
    typed = lines[start].split(delimiter)

    def is_row(line: str) -> bool:
        cells, named = line.split(delimiter), expected.names_file
        if len(cells) == 1:
            return False
        if never_joins or (delimiter in "\t|" and len(cells) >= len(typed) > 1):
            return True
        if expected.literal_quotes and " " not in cells[0].strip():  # an id, whose file may be gone
            return True
        return bool(named and any(named(cell.strip('" ')) for cell in cells))

    def own_lines() -> Iterator[str]:
        nonlocal unclosed
        yield lines[start] + "\n"
        for number in range(start + 1, len(lines)):
            if is_row(lines[number]):
                break
            yield lines[number] + "\n"
        unclosed = True

    reader = csv.reader(own_lines(), delimiter=delimiter, skipinitialspace=True)
    cells = next(reader, [])
    if unclosed or (reader.line_num > 1 and _quotes(lines, start, reader.line_num) % 2):
        if expected.literal_quotes or (delimiter in "\t|" and len(typed) > 1):
            return typed, 1
        raise csv.Error("a quote is not closed, and swallows the next row")
    if reader.line_num > 1:
        return cells, reader.line_num
    if len(cells) != len(typed):  # a quoted delimiter, or two lone quotes such as LJSpeech has
        whole = rf'(^|{re.escape(delimiter)}) *"([^"]|"")*+" *(?={re.escape(delimiter)}|$)'
        return (typed if never_joins and not re.search(whole, lines[start]) else cells), 1
    quoting = not never_joins or lines[start].startswith('"')
    pairs = zip(cells, map(str.strip, typed), strict=True)
    return [cell if _is_quoted(raw, quoting, delimiter) else raw for cell, raw in pairs], 1


def _quotes(lines: list[str], start: int, count: int) -> int:
    return sum(line.count('"') for line in lines[start : start + count])


def _is_quoted(cell: str, quoting: bool, delimiter: str) -> bool:
    """Whether a cell's outer quotes are a CSV writer's, unlike those of `"Dawn" by Monet`."""
    if not re.fullmatch(r'"([^"]|"")*+"', cell):
        return False
    return quoting or '""' in cell or (delimiter == "\t" and "," in cell)  # as Excel writes
