"""A stream for data that comes in windows of items, such as packed examples from shards."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from ..data.batch import Batch, Dataset
from .stream import Stream
from .world import World

logger = logging.getLogger(__name__)

_NAMED, _REMEMBERED = 3, 10_000


class Windows(Protocol):
    @property
    def size(self) -> int:
        """The number of examples in each window."""

    def __getitem__(self, number: int) -> tuple[list[Any], list[str]]:
        """A window's items (at least one), and the names of the examples too long for any."""


class PackedStream(Stream):
    """A stream in which each of a batch's B rows reads every B-th window.

    A window is a function of its number. So a row's whole state, shuffling and packing included,
    is its window and its place in that, and no layout of ranks or workers changes what is seen.
    """

    def __init__(
        self,
        examples: Dataset,
        windows: Windows,
        collate: Callable[[Sequence[Any], range], Batch],
        form: Any,
        batch_size: int,
        world: World,
        accumulate: int = 1,
        num_workers: int = 0,
        replicate: bool = False,
    ) -> None:
        """Set up the rows. `form` is JSON for whatever else decides where items begin."""
        super().__init__(examples, batch_size, 0, world, accumulate, num_workers, replicate)
        self.windows, self.collate, self.form = windows, collate, form
        self.cursors = {row: [row, 0, 0] for row in self.rows}  # window, place, examples skipped
        self._ready: dict[int, deque[Any]] = {}
        self._named: set[str] = set()

    @property
    def skipped(self) -> int:
        """The number of overlong examples that this rank has skipped so far."""
        return sum(skipped for _, _, skipped in self.cursors.values())

    def _batches(self) -> list[Batch]:
        return [self.collate(list(map(self._item, rows)), rows) for rows in self.micro_batches]

    def _item(self, row: int) -> Any:
        cursor, ready = self.cursors[row], self._ready.setdefault(row, deque())
        while not ready:
            if self.num_workers:
                number, window = self._read()
                self._ready.setdefault(number, deque()).append(window)
            else:
                ready.append(self.windows[cursor[0]])
        items, overlong = ready[0]
        if not cursor[1]:
            cursor[2] += len(overlong)
            self._report(overlong)
        item, cursor[1] = items[cursor[1] % len(items)], cursor[1] + 1
        if cursor[1] >= len(items):
            cursor[:2] = cursor[0] + self.batch_size, 0
            ready.popleft()
        return item

    def _report(self, overlong: list[str]) -> None:
        if (new := sorted(set(overlong) - self._named)) and len(self._named) < _REMEMBERED:
            self._named.update(new)
            logger.warning(
                "Skipping %d example(s) longer than batch_tokens, such as %s. The metric "
                "`overlong` counts every skip.",
                *(len(new), ", ".join(new[:_NAMED])),
            )

    def _open(self) -> Iterator[Any]:
        firsts = {row: cursor[0] for row, cursor in self.cursors.items()}
        steps = itertools.count(0, self.batch_size)
        order = ((row, first + step) for step in steps for row, first in firsts.items())
        return self._in_workers(_Fetch(self.windows), order, ahead=1)

    def close(self) -> None:
        super().close()
        self._ready.clear()

    def state(self) -> Any:
        cursors = {
            row: cursor for own in self.world.gather(self.cursors) for row, cursor in own.items()
        }
        return {
            "lanes": [cursors[row] for row in range(self.batch_size)],
            "window": self.windows.size,
            "form": self.form,
            "ranks": self.world.size,
        }

    def seek(self, position: Any) -> None:
        self.close()
        cursors, size = position["lanes"], position["window"]
        if (len(cursors), size, position["form"]) != (
            self.batch_size,
            self.windows.size,
            self.form,
        ):
            logger.warning("The batches have another shape, so the data is reshuffled from here.")
            first = -(-(max(cursor[0] for cursor in cursors) + 1) * size // self.windows.size)
            skipped = sum(cursor[2] for cursor in cursors)
            cursors = [[first + row, 0, 0 if row else skipped] for row in range(self.batch_size)]
        elif position["ranks"] != self.world.size:
            logger.info("The layout has changed. The data goes on as it was, with no reshuffle.")
        self.cursors = {row: list(cursors[row]) for row in self.rows}


class _Fetch:
    def __init__(self, windows: Windows) -> None:
        self.windows = windows

    def __call__(self, wanted: tuple[int, int]) -> tuple[int, Any]:
        return wanted[0], self.windows[wanted[1]]
