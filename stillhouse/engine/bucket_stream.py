"""An endless supply of batches from data of several shapes. Each batch has one shape."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import UserError
from ..base.rng import seed_from
from ..data.batch import FILLER, Batch, Dataset, Rows
from .stream import Stream
from .world import split


class _Turn(NamedTuple):
    """One update's global batch."""

    position: int  # of its first sample in the stream
    indices: list[int]
    most: int  # samples in the largest batch of its bucket


class BucketStream(Stream):
    """A `Stream` whose passes cut each bucket into batches, and shuffle the batches.

    A bucket's batches are as few as `batch_size` allows, and as even as can be, so a pass shows
    every sample once. Where a small batch leaves a micro-batch empty, that repeats the batch's
    first sample as a `FILLER`, since a sharded model needs every rank in every pass.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        assert self.examples.buckets
        self._members = list(self.examples.buckets.members().values())
        self._turns: Iterator[_Turn] = iter(())
        self._padding: tuple[set[int], int] | None = None

    @property
    def mean_batch_size(self) -> float:
        return len(self.examples) / sum(map(self._batch_count, self._members))

    def __next__(self) -> list[Batch]:
        rows: Rows = self._read()
        turn = next(self._turns)
        micro_batches = self._share(turn)
        read = _rows_to_read(micro_batches)
        starts = (read.index(own.start) for own in micro_batches)
        batches = self._cut(rows, zip(micro_batches, starts, strict=True))
        self.position = turn.position + len(turn.indices)
        most = math.ceil(turn.most / (self.ranks * len(self.micro_batches)))
        self._padding = set(map(len, micro_batches)), most
        return batches

    def padding(self, rows: int) -> tuple[int, int] | None:
        """The size of the micro-batch that a pass of `rows` rows is for, and its bucket's largest.

        None if that pass needs no padding, or if no update is under way.
        """
        sizes, most = self._padding or ((), 0)
        size = max((size for size in sizes if rows % size == 0), default=most)
        return (size, most) if size < most else None

    def end_update(self) -> None:
        self._padding = None

    def _batch_count(self, members: np.ndarray) -> int:
        return math.ceil(len(members) / self.batch_size)

    def _share(self, turn: _Turn) -> list[range]:
        """This rank's micro-batches. All ranks have the same number."""
        size = len(turn.indices)
        own = split(range(size), self.ranks)[self.world.data_rank % self.ranks]
        count = min(len(self.micro_batches), math.ceil(size / self.ranks))
        return [rows or FILLER for rows in split(own, count)]

    def _pass(self, number: int) -> list[tuple[np.ndarray, int]]:
        """The batches of a pass, each with the size of its bucket's largest."""
        generator, batches = np.random.default_rng(seed_from(self.seed, "order", number)), []
        for members in self._members:
            order = generator.permutation(members) if self.shuffle else members
            parts = np.array_split(order, self._batch_count(members))
            batches += [(part, len(parts[0])) for part in parts]
        return (
            [batches[i] for i in generator.permutation(len(batches))] if self.shuffle else batches
        )

    def _turns_from(self, start: int) -> Iterator[_Turn]:
        first = start // len(self.examples)
        position = first * len(self.examples)
        for batch, most in itertools.chain.from_iterable(map(self._pass, itertools.count(first))):
            if position >= start:
                yield _Turn(position, batch.tolist(), most)
            position += len(batch)

    def _open(self) -> Iterator[Rows | UserError]:
        self._turns, ahead = itertools.tee(self._turns_from(self.position))
        uses = ((turn, _rows_to_read(self._share(turn))) for turn in ahead)
        return self._reading(functools.partial(_drawn, self.examples, self.seed), uses)


def _rows_to_read(micro_batches: list[range]) -> list[int]:
    return sorted({row for rows in micro_batches for row in rows})


def _drawn(examples: Dataset, seed: int, use: tuple[_Turn, list[int]]) -> Rows:
    """Read some rows of a batch, each with a key from its place in the stream."""
    turn, rows = use
    keys = [(seed, turn.position + row) for row in rows]
    return examples.draw([turn.indices[row] for row in rows], keys)
