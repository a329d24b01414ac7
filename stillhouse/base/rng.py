"""Randomness that depends on a key and a sample's place in the batch, and on nothing else."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# Neighbouring rows share a generator, since making one costs as much as thousands of draws.
_BLOCK_VALUES = 8192
_BLOCK_ROWS = 128
LARGE_VALUES = 8192  # in each row, of the smallest draw that `on_device` applies to

CPU = torch.device("cpu")


def seed_from(*key: object) -> int:
    """A 63-bit seed from integers and strings."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "big") >> 1


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU without waiting for the device's queue."""
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)


class Rng:
    """Draws one value for each of `rows`, the samples' places in the global batch.

    A row gets the same numbers whichever rank, micro-batch or device asks for them. Successive
    draws differ; `fork` and `at` start a sequence afresh.

    With `on_device`, large draws come from the device's own generator. They are then the same on
    devices of one kind only.
    """

    def __init__(
        self,
        *key: object,
        rows: range = range(0),
        device: torch.device = CPU,
        on_device: bool = False,
    ) -> None:
        self.key, self.rows, self.device, self.on_device = key, rows, device, on_device
        self._draws = 0

    def fork(self, *key: object) -> "Rng":
        return Rng(*self.key, *key, rows=self.rows, device=self.device, on_device=self.on_device)

    def at(self, rows: range) -> "Rng":
        return Rng(*self.key, rows=rows, device=self.device, on_device=self.on_device)

    def drawing_on_device(self) -> "Rng":
        return Rng(*self.key, rows=self.rows, device=self.device, on_device=True)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal draws, [rows, *shape]."""
        return self._draw("standard_normal", shape)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform draws in [0, 1), [rows, *shape]."""
        return self._draw("random", shape)

    def stock_batches(self) -> "list[StockRng]":
        """The calls of a stock pipeline whose noise these rows repeat, if they repeat any."""
        return []

    def shared_index(self, count: int) -> int:
        """Draw an index below `count`. All rows and ranks agree, so it may steer control flow."""
        self._draws += 1
        return seed_from(self.key, self._draws) % count

    def _draw(self, distribution: str, shape: tuple[int, ...]) -> Tensor:
        self._draws += 1
        if self.on_device and math.prod(shape) >= LARGE_VALUES:
            return self._draw_on_device(distribution, shape)
        size = min(max(_BLOCK_VALUES // math.prod(shape), 1), _BLOCK_ROWS)
        first, last = self.rows.start // size, (self.rows.stop - 1) // size
        values = np.empty((last - first + 1, size, *shape), dtype=np.float32)
        for block, out in enumerate(values, start=first):
            generator = np.random.default_rng(seed_from(self.key, self._draws, block))
            getattr(generator, distribution)(out=out, dtype=np.float32)
        offset = self.rows.start - first * size
        rows = values.reshape(-1, *shape)[offset : offset + len(self.rows)]
        return send(torch.from_numpy(rows), self.device)

    def _draw_on_device(self, distribution: str, shape: tuple[int, ...]) -> Tensor:
        values = torch.empty(len(self.rows), *shape, dtype=torch.float32, device=self.device)
        generator = torch.Generator(self.device)
        for row, out in zip(self.rows, values, strict=True):
            generator.manual_seed(seed_from(self.key, self._draws, row))
            (out.uniform_ if distribution == "random" else out.normal_)(generator=generator)
        return values


class StockRng(Rng):
    """The noise that a diffusers pipeline draws for `total` images from torch's generator."""

    def __init__(self, seed: int, total: int, rows: range, device: torch.device) -> None:
        super().__init__(rows=rows, device=device)
        self.seed, self.total, self._generator = seed, total, torch.Generator().manual_seed(seed)

    def stock_batches(self) -> "list[StockRng]":
        return [self]

    def normal(self, *shape: int) -> Tensor:
        noise = torch.randn(self.total, *shape, generator=self._generator)
        return send(noise[self.rows.start : self.rows.stop], self.device)


class StackedRng(Rng):
    """The noise of a batch whose rows each have a generator of their own, on the CPU."""

    def __init__(self, rngs: Sequence[Rng], device: torch.device) -> None:
        super().__init__(rows=range(len(rngs)), device=device)
        self._rngs = rngs

    def stock_batches(self) -> list[StockRng]:
        return [batch for rng in self._rngs for batch in rng.stock_batches()]

    def normal(self, *shape: int) -> Tensor:
        return send(torch.cat([rng.normal(*shape) for rng in self._rngs]), self.device)
