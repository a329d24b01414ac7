"""Users' tables, as CSV, JSON lines or JSON, with their columns' names in one spelling."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..base import reading
from ..base.errors import UserError

_TITLE_LINES = 20  # above a header, at most

Row = tuple[str, dict[str, Any]]  # where it is, for messages, and its cells


class OtherTable(UserError):
    """Raised for a table that lacks the wanted columns, and so may be about something else."""


def read_rows(table: Path, key_columns: Sequence[str], least_columns: int = 2) -> list[Row]:
    """Read a table's rows.

    One of `key_columns` marks a CSV's header. The first names a bare text in JSON.
    """
    if (suffix := table.suffix.lower()) in (".csv", ".tsv"):
        return list(_csv_rows(table, key_columns, least_columns))
    whole = suffix == ".json"
    records = _json_records(table) if whole else json_lines(table)
    rows = []
    for where, record in records:
        if isinstance(record, str) and least_columns == 1:
            record = {key_columns[0]: record}
        if not isinstance(record, dict):
            raise UserError(f"{where} is not one JSON object.")
        rows.append((where, {column_name(key): value for key, value in record.items()}))
    return rows


def columns_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for _, row in rows for name in row))


def column(table: Path, columns: Sequence[str], names: Sequence[str]) -> str:
    for name in names:
        if name in columns:
            return name
    if not columns:
        raise OtherTable(f"{table} has no rows.")
    raise OtherTable(
        f"{table} needs one of the columns {', '.join(names)}. It has: {', '.join(columns)}."
    )


def column_name(text: object) -> str:
    return re.sub(r"[\s-]+", "_", str(text).strip().lower())


def tidy(text: str) -> str:
    """Put a text on one line, and normalise how its accents are stored."""
    text = re.sub("[\ud800-\udfff]", "\ufffd", text.replace("\ufeff", ""))  # as of a halved emoji
    return unicodedata.normalize("NFC", " ".join(text.split()))


def json_lines(table: Path) -> Iterator[tuple[str, Any]]:
    return ((where, reading.parse_json(line, where)) for where, line in reading.filled_lines(table))


def _json_records(table: Path) -> Iterator[tuple[str, Any]]:
    content = reading.read_json(table)
    if isinstance(content, dict):
        sections = {column_name(key): value for key, value in content.items()}
        content = sections.get("data", sections.get("prompts"))
    if not isinstance(content, list):
        raise OtherTable(f'{table} must hold a list, alone or as {{"data": [...]}}.')
    return ((f"{table}, entry {n}", record) for n, record in enumerate(content, start=1))


def _header(
    table: Path, lines: list[str], keys: Sequence[str], least_columns: int
) -> tuple[int, str, list[str]]:
    """The index, delimiter and names of the first line that names a key column."""
    filled = (
        n for n, line in enumerate(lines) if line.strip() and len(line) < csv.field_size_limit()
    )
    for number, delimiter in itertools.product(itertools.islice(filled, _TITLE_LINES), ",;\t|"):
        cells = next(csv.reader([lines[number]], delimiter=delimiter, skipinitialspace=True), [])
        header = list(map(column_name, cells))
        if len(header) >= least_columns and not set(header).isdisjoint(keys):
            if twice := next((n for n, count in Counter(header).items() if n and count > 1), None):
                raise UserError(f"{table}, line {number + 1}: two columns are named {twice}.")
            return number, delimiter, header
    example = ",".join([keys[0], "text"][:least_columns])
    raise OtherTable(f"{table} needs a header such as {example}.")


def _with_their_quotes(cells: list[str], typed: list[str]) -> list[str]:
    """Restore the quotes that `csv` drops from a cell such as `"Dawn" by Monet`."""
    if len(cells) != len(typed):
        return cells
    pairs = zip(cells, map(str.strip, typed), strict=True)
    return [raw if re.fullmatch(r'"[^"]+"[^"].*', raw) else cell for cell, raw in pairs]


def _csv_rows(table: Path, keys: Sequence[str], least_columns: int) -> Iterator[Row]:
    lines = [re.sub(r"^```\w*\s*$", "", line) for line in reading.read_lines(table)]  # if pasted
    skipped, delimiter, header = _header(table, lines, keys, least_columns)
    body = io.StringIO("\n".join(lines[skipped + 1 :]))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    start, alone = skipped + 2, len(header) == 1
    try:
        for cells in reader:
            line = lines[start - 1].strip()
            quoted = line[:1] == line[-1:] == '"' and len(cells) == 1
            if alone and reader.line_num == start - skipped - 1 and not quoted:
                cells = [
                    line.rstrip(delimiter)
                ]  # with one column, commas and quotes are the text's
            elif reader.line_num == start - skipped - 1:
                cells = _with_their_quotes(cells, lines[start - 1].split(delimiter))
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"more cells than columns. Quote a text that has {delimiter!r}")
            own_lines = "".join(lines[start - 1 : skipped + 1 + reader.line_num])
            swallows = least_columns > 1 and any(
                re.search(rf"\n.*\.\w+{re.escape(delimiter)}", cell) for cell in cells
            )
            if swallows or (own_lines.count('"') % 2 and any("\n" in cell for cell in cells)):
                raise csv.Error("a quote is not closed, and swallows the next row")
            if any(cell.strip() for cell in cells):
                row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
                yield f"{table}, line {start}", row
            start = skipped + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(f"{table}, line {start}: {error}.") from None
