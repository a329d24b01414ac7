"""Rows of some Parquet files by number, with little of them in memory."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..base import files
from ..base.errors import UserError
from ..base.extras import need

_BUFFER_BYTES = 1 << 20
_KEPT_FOOTERS = 64
_PIECE_BYTES = 64 << 20  # rows are shuffled within this much of a group
_HELD_BYTES = 4 << 30  # what a process reads ahead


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
        self.row_bytes: list[int] = []  # by group, on average
        for path in self.paths:
            metadata, first = open_parquet(path, columns).metadata, 0
            for group in range(metadata.num_row_groups):
                self.groups.append((path, group, first))
                first += (count := metadata.row_group(group).num_rows)
                self.starts.append(self.starts[-1] + count)
                self.row_bytes.append(metadata.row_group(group).total_byte_size // max(count, 1))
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


class BufferedRows(ParquetRows):
    """Parquet rows for a reader that works through `lanes` groups at a time, piece by piece.

    A row that is not held brings the rest of its group with it, or as many pieces as the lane's
    share of the memory allows. Each is let go when it is read.
    """

    def __init__(self, rows: ParquetRows, lanes: int) -> None:
        vars(self).update(rows.__getstate__())
        # The footers count a repeated value once, so they may understate a row.
        first = sum(len(cell) for cell in rows[0][1].values() if isinstance(cell, bytes))
        self.row_bytes = [max(size, first, 1) for size in rows.row_bytes]
        self.lanes, self._share_bytes = lanes, max(_HELD_BYTES // lanes, _PIECE_BYTES)
        # A row's bytes, and rows by index. The latest to be used comes last.
        self._spans: list[tuple[int, dict[int, tuple[str, dict[str, Any]]]]] = []

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_spans": []}

    def places(self) -> np.ndarray:
        """Each row's group, and its piece of that group, [N, 2]."""
        groups = np.repeat(np.arange(len(self.groups)), np.diff(self.starts))
        offsets = np.arange(len(self)) - np.array(self.starts)[groups]
        pieces = np.array([_piece_rows(size) for size in self.row_bytes])
        return np.stack([groups, offsets // pieces[groups]], axis=1)

    def __getitem__(self, index: int) -> tuple[str, dict[str, Any]]:
        held = [number for number, (_, rows) in enumerate(self._spans) if index in rows]
        size, rows = self._spans.pop(held[-1]) if held else self._read_span(index)
        row = rows.pop(index)
        self._spans += [(size, rows)] if rows else []
        return row

    def _read_span(self, index: int) -> tuple[int, dict[int, tuple[str, dict[str, Any]]]]:
        group = bisect.bisect_right(self.starts, index) - 1
        size, (start, stop) = self.row_bytes[group], self.starts[group : group + 2]
        piece = _piece_rows(size)
        if (stop - start) * size > self._share_bytes:
            start = index - (index - start) % piece
            stop = min(stop, start + max(self._share_bytes // (piece * size), 1) * piece)
        room = self.lanes * self._share_bytes - (stop - start) * size
        # Two spans for each lane: it ends in the group where the next lane began.
        while self._spans and (
            len(self._spans) >= 2 * self.lanes
            or sum(each * len(rows) for each, rows in self._spans) > room
        ):
            del self._spans[0]
        read = super().__getitem__
        return size, {row: read(row) for row in range(start, stop)}


def _piece_rows(row_bytes: int) -> int:
    return max(_PIECE_BYTES // row_bytes, 1)
