"""Reading one table of captions, and matching its rows to media files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...base import reading
from ...base.errors import UserError
from ..delimited import Expected
from ..rows import OtherTable, Row, column_name, columns_of, is_total, tidy
from ..tables import read_rows, suffix_of
from . import corpora
from .columns import (
    CLASS_COLUMNS,
    FILE_COLUMNS,
    TextColumns,
    file_column,
    name_in,
    split_columns,
    text_columns,
    texts_in,
)
from .matching import Finder
from .media import Choices, Listing, MediaFile, Medium
from .names import speaks_of_captions, split_in, strictest

_SUFFIXES = (
    *(".csv", ".tsv", ".psv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet"),
    *(".list", ".lst", ".scp", ".data", ".token", ".trn"),
)


@dataclass
class Table:
    path: Path
    listed: list[tuple[MediaFile, Listing]]
    strays: list[tuple[str, str]] = field(default_factory=list)  # rows whose file is not there
    columns: TextColumns = field(default_factory=TextColumns)
    origin: str = ""  # where its texts are from, for the summary
    lack: str | None = None  # why it gives no texts, although it seems to hold some
    split_columns: tuple[str, ...] = ()
    companions: tuple[Path, ...] = ()  # other files that were read with it

    @property
    def is_standard(self) -> bool:
        return is_standard(self.path)

    def split_of(self, listing: Listing) -> str | None:
        own = (_split_of_cell(column, listing.cells.get(column)) for column in self.split_columns)
        return strictest(*own) or corpora.split_of_table(self.path)

    @property
    def is_a_guess(self) -> bool:
        """Whether only the look of its cells says that the table holds captions."""
        return self.columns.guessed and not (self.is_standard or speaks_of_captions(self.path.name))


def _split_of_cell(column: str, cell: object) -> str | None:
    if column.startswith("is_"):
        return split_in(column) if str(cell).strip().lower() in ("1", "true", "yes") else None
    return split_in(cell) if isinstance(cell, str) else None


def may_be_table(path: Path) -> bool:
    return suffix_of(path) in _SUFFIXES


def is_standard(path: Path) -> bool:
    """Whether a table has the name that Hugging Face or FastVideo gives it."""
    return path.name.lower().partition(".")[0] in ("metadata", "videos2caption")


def read_table(path: Path, finder: Finder, scope: Path, choices: Choices) -> Table:
    """Read a table. Raises `OtherTable` if none of its rows names one of the files."""
    medium = finder.medium
    given = map(column_name, filter(None, (choices.file_column, choices.text_column)))
    known = (*FILE_COLUMNS, *medium.text_columns, *CLASS_COLUMNS, *given)
    expected = Expected(
        tuple(name for name in known if not name.isdecimal()), finder.knows, medium.transcribed
    )
    own = corpora.own_rows(path, medium)
    if not (rows := own.rows if own else read_rows(path, expected)):
        raise OtherTable(path, "has no rows")
    rows = _under_own_header(rows, medium)
    of_file = file_column(path, rows, finder, choices.file_column)
    for names in corpora.names_to_try(
        [name_in(row.get(of_file)) for _, row in rows], rows, of_file
    ):
        if found := finder.match(path, rows, names, scope):
            break
    else:
        example = next(filter(None, (name_in(row.get(of_file)) for _, row in rows)), "")
        raise OtherTable(path, f"names no {medium.noun} that is there, such as {example!r:.80}")
    headless, first = all(column.isdecimal() for column in columns_of(rows)), min(found)
    strays = [
        (where, names[number])
        for number, (where, row) in enumerate(rows)
        if number not in found and not is_total(row)
        if number > first or not headless or medium.has(names[number])  # or else it is a title
    ]
    matched = [(found[number], names[number], rows[number]) for number in sorted(found)]
    table = table_of(path, matched, of_file, medium, choices)
    return replace(table, strays=strays, companions=own.companions if own else ())


def _under_own_header(rows: list[Row], medium: Medium) -> list[Row]:
    """Name the columns by a header that has no known name, and drop a total that is not a file."""

    def names_file(row: Row) -> bool:
        return any(medium.has(name_in(cell).strip()) for cell in row[1].values())

    if len(rows) < 2 or not names_file(rows[1]):
        return rows
    if is_total(rows[-1][1]):
        rows = rows[:-1]
    top = rows[0][1]
    names = [column_name(cell) for cell in top.values()]
    numbered = all(map(str.isdecimal, top)) and len(rows) > 1 and top.keys() == rows[1][1].keys()
    if not numbered or names_file(rows[0]) or len(set(names)) < max(len(names), 2):
        return rows
    return [(where, dict(zip(names, row.values(), strict=False))) for where, row in rows[1:]]


def table_of(
    path: Path,
    matched: Sequence[tuple[MediaFile, str, Row]],
    of_file: str | None,
    medium: Medium,
    choices: Choices,
) -> Table:
    """Build a table from rows whose files are known, each with the name that its row gives."""
    columns, lack, listed, rows = TextColumns(), None, [], [row for *_, row in matched]
    of_split = split_columns(rows, of_file)
    try:
        if choices.labels != "none":
            columns = text_columns(path, rows, {of_file, *of_split}, medium, choices)
    except OtherTable as error:
        lack = error.lack
    for file, name, (where, row) in matched:
        texts = [text for c in columns.names for text in texts_in(row.get(c), where, c)]
        if columns.spare and not texts:
            texts = texts_in(row.get(columns.spare), where, columns.spare)
        listed.append((file, Listing(path, where, name, row, tuple(dict.fromkeys(texts)))))
    names = ", ".join(f"`{name}`" for name in columns.names)
    origin = f"{path.name}, column{'s' * (len(columns.names) > 1)} {names}"
    return Table(path, listed, columns=columns, origin=origin, lack=lack, split_columns=of_split)


def with_parallel_list(table: Table, spare: Iterable[Path], chosen: Path | None) -> Table:
    """Give a plain list of files the texts of a list beside it, line for line."""
    if suffix_of(table.path) != ".txt" or len(table.listed[0][1].cells) > 1:
        return table
    options = [
        path
        for path in sorted(spare)
        if path.parent == table.path.parent and suffix_of(path) == ".txt"
        if speaks_of_captions(path.name) and split_in(path.name) == split_in(table.path.name)
    ]
    if not (options := [chosen] if chosen else options):
        return table
    if len(options) > 1:
        raise UserError(
            f"The texts for {table.path} could be {options[0].name} or {options[1].name}. Choose "
            "one with --captions."
        )
    names, texts = (_lines(path) for path in (table.path, options[0]))
    if len(names) != len(texts) or any(text and not names[n] for n, text in texts.items()):
        names, texts = ({n: x for n, x in each.items() if x} for each in (names, texts))
    if len(names) != len(texts):
        raise UserError(
            f"{table.path} has {len(names):,} lines, and {options[0].name} {len(texts):,}. Line n "
            "of one must describe line n of the other."
        )
    of_line = {f"{table.path}, line {n}": x for n, x in zip(names, texts.values(), strict=True)}
    listed = [
        (file, replace(each, texts=tuple(filter(None, [of_line[each.where]]))))
        for file, each in table.listed
    ]
    origin = f"{options[0].name}, line for line with {table.path.name}"
    return replace(
        table, listed=listed, columns=TextColumns(("1",)), origin=origin, companions=(options[0],)
    )


def _lines(path: Path) -> dict[int, str]:
    """A file's lines by their numbers, up to the last that is not blank."""
    lines = list(map(tidy, reading.read_lines(path)))
    while lines and not lines[-1]:
        lines.pop()
    return dict(enumerate(lines, start=1))
