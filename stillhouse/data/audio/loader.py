"""Batches of audio segments, for a custom training loop."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

from ...base.errors import UserError
from ..batch import as_it_is
from .segments import Segments


class AudioLoader(Dataset[Any]):
    """Yields an epoch of waveforms [B, C, T] per pass, with their infos under `return_info`.

    `batch_size` counts over all ranks. Set `epoch` to go on from another.
    """

    def __init__(
        self, segments: Segments, batch_size: int, num_workers: int, return_info: bool
    ) -> None:
        self.dataset, self.batch_size, self.num_workers = segments, batch_size, num_workers
        self.return_info, self.epoch = return_info, 0
        self._rank, self._ranks = (
            (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        )
        if batch_size % self._ranks:
            raise UserError(
                f"batch_size={batch_size} must be a multiple of the {self._ranks} ranks."
            )

    def __len__(self) -> int:
        """The number of batches. A last one that would leave some rank empty is dropped on all."""
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + (rest >= self._ranks)

    def __iter__(self) -> Iterator[Any]:
        first = self.epoch * len(self.dataset) if self.dataset.endless else 0
        numbers, size = range(first, first + len(self.dataset)), self.batch_size
        batches = (numbers[i * size : (i + 1) * size] for i in range(len(self)))
        order = [list(batch[self._rank :: self._ranks]) for batch in batches]
        self.epoch += 1
        if not self.num_workers:
            return map(self._batch, order)
        workers = self.num_workers
        loader = DataLoader(self, None, sampler=order, num_workers=workers, collate_fn=as_it_is)
        return map(self._received, loader)

    def __getitem__(self, numbers: list[int]) -> Any:
        """Read a batch in a worker, with what it skipped."""
        try:
            return self._batch(numbers), self.dataset.take_skipped()
        except UserError as error:  # raised in a worker, it would arrive inside a traceback
            return error, self.dataset.take_skipped()

    def _received(self, result: tuple[Any, dict[str, str]]) -> Any:
        batch, skipped = result
        self.dataset.report(skipped)
        if isinstance(batch, UserError):
            raise batch
        return batch

    def _batch(self, numbers: list[int]) -> Any:
        wavs, infos = zip(*map(self.dataset.segment, numbers), strict=True)
        batch = self.dataset.stacked(wavs)
        if not self.return_info:
            return batch
        return batch, [replace(info, total_frames=batch.shape[-1]) for info in infos]
