"""The processes of a run, and how they agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from ..base.rng import CPU
from ..models.sequence import connect_neighbours

T = TypeVar("T")

_BUCKET_BYTES = 64 << 20


@dataclass(frozen=True)
class World:
    """This process's place among those of a run. With one process, no collective does anything.

    Ranks that work on the same samples are neighbours, and count as one data rank.
    """

    device: torch.device = CPU
    rank: int = 0
    size: int = 1
    # Two gloo groups. Flags and objects use `control`, so that they never wait for a GPU, and the
    # thread that saves checkpoints has `storage` to itself.
    control: dist.ProcessGroup | None = None
    storage: dist.ProcessGroup | None = None
    sequence_size: int = 1  # the ranks that share each sample

    @property
    def data_rank(self) -> int:
        """Which share of a batch this rank works on."""
        return self.rank // self.sequence_size

    @property
    def data_size(self) -> int:
        """The number of shares that a batch is split into."""
        return self.size // self.sequence_size

    @property
    def reports_samples(self) -> bool:
        """Whether this rank speaks for its samples, as the first of those that share them."""
        return self.rank % self.sequence_size == 0

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sharing_samples(self, size: int) -> "World":
        """The same ranks, in groups of `size` that share each sample. Every rank must call it."""
        connect_neighbours(size)
        return replace(self, sequence_size=size)

    def sum_(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in a few large messages."""
        if self.size == 1:
            return
        buckets: list[list[Tensor]] = []
        room = 0
        for tensor in tensors:
            if room < tensor.nbytes or tensor.dtype != buckets[-1][0].dtype:
                buckets.append([])
                room = _BUCKET_BYTES
            buckets[-1].append(tensor)
            room -= tensor.nbytes
        for bucket in buckets:
            flat = torch.cat([tensor.flatten() for tensor in bucket])
            dist.all_reduce(flat)
            for tensor, part in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def maximum(self, values: Sequence[int]) -> list[int]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.control)
        return tensor.tolist()

    def gather(self, value: T) -> list[T]:
        """Collect every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.control)
        return values

    def on_main(self, function: Callable[[], T]) -> T:
        """Call on rank 0 only. The others wait, and get the result."""
        box = [function() if self.is_main else None]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.control)
        return cast(T, box[0])

    def for_storage(self) -> "World":
        return World(CPU, self.rank, self.size, control=self.storage)


def split(rows: range, parts: int) -> list[range]:
    """Consecutive ranges whose lengths differ by at most one."""
    return [rows[len(rows) * i // parts : len(rows) * (i + 1) // parts] for i in range(parts)]
