"""Reading a user's table into rows, whatever its format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..base import reading
from ..base.errors import UserError
from .delimited import Expected, delimited_rows
from .parquet_rows import holds_bytes, open_parquet
from .rows import OtherTable, Row, column_name

KEY = "key"  # the column that holds the keys of a JSON object such as {"a.png": "a cat"}
_SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")


def suffix_of(table: Path) -> str:
    """A table's suffix in lower case, under any `.gz`."""
    return Path(table.name.lower().removesuffix(".gz")).suffix


def read_rows(table: Path, expected: Expected) -> list[Row]:
    """Read a table's rows. A bare text in JSON is a row with the first expected column."""
    if (suffix := suffix_of(table)) == ".parquet":
        records = _parquet_records(table)
    elif suffix == ".json" and not _has_json_lines(table):
        records = _json_records(table, expected)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        records = json_lines(table)
    else:
        return delimited_rows(table, expected)
    rows = []
    for where, record in records:
        if isinstance(record, str):
            record = {expected.columns[0]: record}
        elif isinstance(record, list) and expected.names_file:
            record = dict(enumerate(record, start=1))
        if not isinstance(record, dict):
            raise UserError(f"{where} is not one JSON object.")
        rows.append((where, {column_name(key): value for key, value in record.items()}))
    return rows


def json_lines(table: Path) -> Iterator[tuple[str, Any]]:
    return ((where, reading.parse_json(line, where)) for where, line in reading.filled_lines(table))


def _parquet_records(table: Path) -> Iterator[tuple[str, Any]]:
    """Yield each row, without the media files that it may hold."""
    file = open_parquet(table)
    names = []
    for field in file.schema_arrow:
        inner = [each.name for each in getattr(field.type, "fields", ())]
        if not holds_bytes(field.type):
            names.append(field.name)
        elif "path" in inner:
            names.append(f"{field.name}.path")
    try:
        records = file.read(names).to_pylist()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {table}: {error}") from None
    records = records or [{} for _ in range(file.metadata.num_rows)]
    return ((f"{table}, row {number}", record) for number, record in enumerate(records))


def _has_json_lines(table: Path) -> bool:
    """Whether a `.json` file has an object to a line, as NeMo's manifests do."""
    lines = reading.read_text(table, reading.LIST_BYTES).strip().split("\n", 1)
    return len(lines) > 1 and lines[0].startswith("{") and lines[1].lstrip().startswith("{")


def _json_records(table: Path, expected: Expected) -> Iterator[tuple[str, Any]]:
    content = reading.read_json(table)
    if isinstance(content, dict):
        content = _listed(content, expected)
    if not isinstance(content, list):
        raise OtherTable(table, 'must hold a list, alone or as {"data": [...]}')
    return ((f"{table}, entry {n}", record) for n, record in enumerate(content, start=1))


def _listed(content: dict[str, Any], expected: Expected) -> list[Any] | None:
    """The records in a JSON object: a list in it, its columns, or a record for each key."""
    has_columns = any(column_name(key) in expected.columns for key in content)
    are_files = all if has_columns else any
    if expected.names_file and are_files(map(expected.names_file, content)):
        return [
            {KEY: key} | (value if isinstance(value, dict) else {"text": value})
            for key, value in content.items()
        ]
    lists = {column_name(k): v for k, v in content.items() if isinstance(v, list) and v}
    if expected.names_file and lists and all(name in _SPLITS for name in lists):
        return [
            {"split": name} | (item if isinstance(item, dict) else {expected.columns[0]: item})
            for name, items in lists.items()
            for item in items
        ]
    objects = {name: items for name, items in lists.items() if isinstance(items[0], dict)}
    for notes in ("annotations", "sentences"):
        for media in ("images", "videos", "audios"):
            if notes in objects and media in objects:
                return _joined(objects[notes], objects[media], f"{media[:-1]}_id")
    columns = {name: items for name, items in lists.items() if name in expected.columns}
    if not objects and len(columns) > 1 and len(set(map(len, columns.values()))) == 1:
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for name in ("data", "prompts", "annotations", *(objects if len(objects) == 1 else ())):
        if name in lists:
            return lists[name]
    if content and all(isinstance(value, dict) for value in content.values()):
        return [{KEY: key} | value for key, value in content.items()]
    if has_columns:
        return [content] if expected.names_file else None
    if not expected.names_file and len(lists) == len(content):  # prompts by their category
        return [item for items in lists.values() for item in items]
    return list(content.values()) if all(map(str.isdecimal, content)) else None


def _joined(notes: list[Any], media: list[Any], key: str) -> list[Any]:
    """Give each caption the fields of its file, as COCO and MSR-VTT join them by an id."""
    of_id = {str(each.get(key, each.get("id"))): each for each in media if isinstance(each, dict)}
    return [
        note | of_id.get(str(note.get(key)), {}) if isinstance(note, dict) else note
        for note in notes
    ]
