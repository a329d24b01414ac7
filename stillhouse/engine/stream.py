"""An endless supply of batches, whose whole state is a count."""

import functools
import itertools
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..base.condition import Condition
from ..base.errors import UserError
from ..base.rng import seed_from, send
from ..data.batch import Batch, Dataset, Rows, as_it_is
from ..data.group_shuffle import in_lanes
from .interrupts import SIGNALS, exit_with_parent
from .world import World, split


class Stream:
    """An endless iterator whose items are this rank's micro-batches for one update.

    The samples form one sequence of shuffled passes over the data, set by the seed. Updates take
    `batch_size` of it at a time and ranks share those out, so no layout changes what is seen.
    With `replicate`, every rank takes them all. `encode` runs in this process, after the workers.
    Data that is stored in groups has a shuffle of its own, `in_lanes`.
    """

    def __init__(
        self,
        examples: Dataset,
        batch_size: int,
        seed: int,
        world: World,
        accumulate: int = 1,
        num_workers: int = 0,
        replicate: bool = False,
        shuffle: bool = True,
        encode: Callable[[Rows], Rows] = lambda rows: rows,
    ) -> None:
        self.ranks = ranks = 1 if replicate else world.data_size
        if batch_size < ranks * accumulate:
            raise UserError(
                f"dataset.batch_size={batch_size} leaves a micro-batch empty: with "
                f"optim.accumulate={accumulate} on {ranks} rank(s) it must be at least "
                f"{ranks * accumulate}."
            )
        self.examples, self.batch_size, self.seed = examples, batch_size, seed
        self.world, self.device, self.num_workers = world, world.device, num_workers
        self.shuffle, self.encode = shuffle, encode
        self.rows = split(range(batch_size), ranks)[world.data_rank % ranks]
        self.micro_batches = split(self.rows, accumulate)
        self.places = None
        if buffered := examples.buffered(len(self.rows)):
            self.examples, self.places = buffered
            self.num_workers = min(num_workers, 1)  # they take turns, so each would read it all
        self.position = 0  # samples handed out; workers may have read further
        self._loader: Iterator[Rows | UserError] | None = None

    @property
    def mean_batch_size(self) -> float:
        return self.batch_size

    def end_update(self) -> None:
        """Note that the solver has finished with the last batch."""

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> list[Batch]:
        batches = self._batches()
        self.position += self.batch_size
        return batches

    def _read(self) -> Any:
        if self._loader is None:
            self._loader = self._open()
        if isinstance(stored := next(self._loader), UserError):
            raise stored
        return stored

    def _batches(self) -> list[Batch]:
        starts = (own.start - self.rows.start for own in self.micro_batches)
        return self._cut(self._read(), zip(self.micro_batches, starts, strict=True))

    def _cut(self, rows: Rows, micro_batches: Iterable[tuple[range, int]]) -> list[Batch]:
        """Encode `rows`, and cut out each micro-batch, given with its start among them."""
        if rows.skipped:
            self.examples.report(rows.skipped)
        rows = self.encode(rows)
        cond = Condition(label=rows.cond) if isinstance(rows.cond, Tensor) else rows.cond
        cond = (cond if isinstance(cond, Condition) else Condition(len(rows.x))).to(self.device)
        tensors = {"x": rows.x, "noise": rows.noise, "sigma": rows.sigma}
        sent = {name: send(t, self.device) for name, t in tensors.items() if t is not None}
        batches = []
        for own, start in micro_batches:
            part = slice(start, start + len(own))
            batches.append(
                Batch(cond=cond[part], rows=own, **{n: t[part] for n, t in sent.items()})
            )
        return batches

    def whole(self, parts: Sequence[Tensor]) -> Tensor:
        """Gather the global batch's tensor, from one [B, ...] for each of our micro-batches."""
        own = torch.cat(list(parts)).float()
        if len(self.rows) == self.batch_size:
            return own
        everything = own.new_zeros(self.batch_size, *own.shape[1:])
        if self.world.reports_samples:
            everything[self.rows.start : self.rows.stop] = own
        self.world.sum_([everything])
        return everything

    def state(self) -> Any:
        """The position in the data, for JSON and for `seek`. Every rank must call it."""
        return self.position

    def seek(self, position: Any) -> None:
        self.close()
        self.position = position

    def close(self) -> None:
        """Stop the workers. Reading again starts new ones."""
        loader: Any = self._loader
        self._loader = None
        if workers := getattr(loader, "_workers", ()):
            # A worker may abort as it exits, if it is still sending a batch that is now unwanted.
            with suppress(RuntimeError):
                loader._shutdown_workers()  # an exception's traceback may keep the loader alive
            for worker in workers:
                worker.kill()  # they ignore TERM

    def _open(self) -> Iterator[Rows | UserError]:
        seed = self.seed if self.shuffle else None
        order = _order(
            len(self.examples), seed, self.position, self.batch_size, self.rows, self.places
        )
        if self.examples.endless:
            starts = itertools.count(self.position, self.batch_size)
            order = ([start + row for row in self.rows] for start in starts)
        uses = zip(order, itertools.count(self.position + self.rows.start, self.batch_size))
        return self._reading(functools.partial(_drawn, self.examples, self.seed), uses)

    def _reading(self, read: Callable[[Any], Rows], uses: Iterator[Any]) -> Iterator[Any]:
        if not self.num_workers:
            return map(read, uses)
        return self._in_workers(read, uses, pin=self.device.type == "cuda")

    def _in_workers(
        self, read: Callable[[Any], Any], order: Iterator[Any], ahead: int = 2, pin: bool = False
    ) -> Iterator[Any]:
        loader: DataLoader[Any] = DataLoader(
            _Reader(read),
            batch_size=None,
            sampler=order,
            num_workers=self.num_workers,
            prefetch_factor=ahead,
            pin_memory=pin,
            collate_fn=as_it_is,
            multiprocessing_context="spawn",  # a fork would copy the locks of the saving thread
            worker_init_fn=_start_worker,
            generator=torch.Generator().manual_seed(self.seed),
        )
        return iter(loader)


class _Reader(torch.utils.data.Dataset[Any]):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read

    def __getitem__(self, indices: Any) -> Any:
        try:
            return self.read(indices)
        except UserError as error:
            return error  # raised in a worker, it would arrive inside a traceback


def _drawn(examples: Dataset, seed: int, use: tuple[list[int], int]) -> Rows:
    """Read examples, each with a key from its place in the stream."""
    indices, first = use
    return examples.draw(indices, [(seed, first + row) for row in range(len(indices))])


def _order(
    size: int, seed: int | None, position: int, stride: int, rows: range, places: np.ndarray | None
) -> Iterator[list[int]]:
    current, shuffled = -1, np.arange(size)
    while True:
        indices: list[int] = []
        while len(indices) < len(rows):
            number, offset = divmod(position + rows.start + len(indices), size)
            if number != current and seed is not None:
                current = number
                shuffled = np.random.default_rng(seed_from(seed, "order", number)).permutation(size)
                if places is not None:
                    shuffled = in_lanes(shuffled, places, stride, number * size)
            indices += shuffled[offset : offset + len(rows) - len(indices)].tolist()
        yield indices
        position += stride


def _start_worker(worker: int) -> None:
    """Make a worker last as long as the trainer, which needs it to save when both are signalled."""
    exit_with_parent()
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
