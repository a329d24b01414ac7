"""Users' tables, as CSV, JSON lines or JSON, with their columns' names in one spelling."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..base import reading
from ..base.errors import UserError

Row = tuple[str, dict[str, Any]]  # where it is, for messages, and its cells


class OtherTable(UserError):
    """It lacks the columns that were looked for, so it may be about something else."""


def read_rows(table: Path, key_columns: Sequence[str], least_columns: int = 2) -> list[Row]:
    """One of `key_columns` marks a CSV's header. The first names a bare text in JSON."""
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
    """On one line, and the same however a system stores accents."""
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
        raise UserError(f'{table} must hold a list, alone or as {{"data": [...]}}.')
    return ((f"{table}, entry {n}", record) for n, record in enumerate(content, start=1))


def _csv_rows(table: Path, keys: Sequence[str], least_columns: int) -> Iterator[Row]:
    """The header is the first line that names a key column, and it shows the delimiter."""
    lines = [re.sub(r"^```\w*\s*$", "", line) for line in reading.read_lines(table)]  # if pasted
    short = (n for n, line in enumerate(lines[:20]) if len(line) < csv.field_size_limit())
    candidates = ((n, d) for n in short for d in ",;\t|")
    for skipped, delimiter in candidates:
        cells = next(csv.reader([lines[skipped]], delimiter=delimiter, skipinitialspace=True), [])
        header = list(map(column_name, cells))
        if len(header) >= least_columns and not set(header).isdisjoint(keys):
            break
    else:
        example = ",".join([keys[0], "text"][:least_columns])
        raise OtherTable(f"{table} needs a header such as {example}.")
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
