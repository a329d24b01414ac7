"""An endless supply of batches, whose whole state is a count."""

import signal
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..base.errors import UserError
from ..base.rng import seed_from, send
from ..data.batch import Batch, Examples
from .interrupts import SIGNALS
from .world import World, split


class Stream:
    """Each item is this rank's micro-batches for one update.

    The samples form one sequence of shuffled passes over the data, set by the seed. Updates take
    `batch_size` of it at a time and ranks share those out, so no layout changes what is seen.
    With `replicate`, every rank takes them all.
    """

    def __init__(
        self,
        examples: Examples,
        batch_size: int,
        seed: int,
        world: World,
        accumulate: int = 1,
        num_workers: int = 0,
        replicate: bool = False,
    ) -> None:
        ranks = 1 if replicate else world.size
        if batch_size < ranks * accumulate:
            raise UserError(
                f"dataset.batch_size={batch_size} leaves a micro-batch empty: with "
                f"optim.accumulate={accumulate} on {ranks} rank(s) it must be at least "
                f"{ranks * accumulate}."
            )
        self.examples, self.batch_size, self.seed = examples, batch_size, seed
        self.device, self.num_workers = world.device, num_workers
        self.rows = split(range(batch_size), ranks)[world.rank % ranks]
        self.micro_batches = split(self.rows, accumulate)
        self.position = 0  # samples handed out; workers may have read further
        self._loader: Iterator[tuple[Tensor, Tensor]] | None = None

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> list[Batch]:
        if self._loader is None:
            self._loader = self._open()
        x, cond = (send(tensor, self.device) for tensor in next(self._loader))
        self.position += self.batch_size
        sizes = [len(rows) for rows in self.micro_batches]
        return list(map(Batch, x.split(sizes), cond.split(sizes), self.micro_batches))

    def seek(self, position: int) -> None:
        self.close()
        self.position = position

    def close(self) -> None:
        """Stop the workers. Reading again starts new ones."""
        self._loader = None

    def _open(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = _order(len(self.examples), self.seed, self.position, self.batch_size, self.rows)
        if not self.num_workers:
            return (self.examples[indices] for indices in order)
        loader: DataLoader[Any] = DataLoader(
            self.examples,  # type: ignore[arg-type]
            batch_size=None,
            sampler=order,
            num_workers=self.num_workers,
            multiprocessing_context="spawn",  # a fork would copy the locks of the saving thread
            worker_init_fn=_ignore_signals,
            generator=torch.Generator().manual_seed(self.seed),
        )
        return iter(loader)


def _order(size: int, seed: int, position: int, stride: int, rows: range) -> Iterator[list[int]]:
    current, shuffled = -1, np.empty(0, dtype=np.int64)
    while True:
        indices: list[int] = []
        while len(indices) < len(rows):
            number, offset = divmod(position + rows.start + len(indices), size)
            if number != current:
                current = number
                shuffled = np.random.default_rng(seed_from(seed, "order", number)).permutation(size)
            indices += shuffled[offset : offset + len(rows) - len(indices)].tolist()
        yield indices
        position += stride


def _ignore_signals(worker: int) -> None:
    """Terminals and SLURM signal every process, and the trainer needs these until it saves."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
