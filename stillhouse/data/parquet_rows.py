"""Rows of some Parquet files by number, with little of them in memory."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..base import files
from ..base.errors import UserError
from ..base.extras import need

_BUFFER_BYTES = 1 << 20
_KEPT_FOOTERS = 64


def parquet_files(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    return files.visible_files(source, (".parquet",))


def open_parquet(path: Path, columns: Sequence[str] = (), metadata: Any = None) -> Any:
    reader = need("pyarrow.parquet").ParquetFile
    try:
        file = reader(path, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    if missing := [name for name in columns if name not in file.schema_arrow.names]:
        has = ", ".join(file.schema_arrow.names)
        raise UserError(f"{path} lacks the column {', '.join(missing)}. It has: {has}.")
    return file


def holds_bytes(kind: Any) -> bool:
    """Whether a column's type is that of a file's content, alone or as Hugging Face wraps it."""
    inner = [field.name for field in getattr(kind, "fields", ())]
    return "bytes" in inner or str(kind) in ("binary", "large_binary")


class ParquetRows:
    """The rows of Parquet files, by index. It reads on from the last row, so in order is best."""

    def __init__(self, source: Path, columns: Sequence[str]) -> None:
        self.paths, self.columns = parquet_files(source), columns
        self.groups: list[tuple[Path, int, int]] = []  # the file, its row group, its first row
        self.starts = [0]
        for path in self.paths:
            metadata, first = open_parquet(path, columns).metadata, 0
            for group in range(metadata.num_row_groups):
                self.groups.append((path, group, first))
                first += (count := metadata.row_group(group).num_rows)
                self.starts.append(self.starts[-1] + count)
        if not len(self):
            raise UserError(f"Found no Parquet rows in {source}.")
        self._footers: dict[Path, Any] = {}
        self._cursor: tuple[int, int, Iterator[Any]] | None = None  # the group, and its next row

    def __len__(self) -> int:
        return self.starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cursor": None, "_footers": {}}

    def __getitem__(self, index: int) -> tuple[str, dict[str, Any]]:
        """A row's location, for messages, and its cells."""
        group = bisect.bisect_right(self.starts, index) - 1
        (path, number, first), row = self.groups[group], index - self.starts[group]
        where = f"{path}, row {first + row}"
        if self._cursor is None or self._cursor[0] != group or self._cursor[1] > row:
            file = open_parquet(path, metadata=self._footers.get(path))
            self._footers[path] = file.metadata  # which grows with the file, and is slow to parse
            if len(self._footers) > _KEPT_FOOTERS:
                del self._footers[next(iter(self._footers))]
            rows = file.iter_batches(1, [number], self.columns, use_threads=False)
            self._cursor = (group, 0, rows)
        (_, position, rows), self._cursor = self._cursor, None
        try:
            (record,) = next(itertools.islice(rows, row - position, None)).to_pylist()
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read {where}: {error}") from None
        self._cursor = (group, row + 1, rows)
        return where, record

    def column(self, name: str) -> Iterator[tuple[str, Any]]:
        """Every row's cell of one small column."""
        for path in self.paths:
            try:
                cells = open_parquet(path, [name]).read([name])[name].to_pylist()
            except OSError as error:
                raise UserError(f"Cannot read {path}: {error}") from None
            yield from ((f"{path}, row {row}", cell) for row, cell in enumerate(cells))
