"""Watches every operation of a step: what it computes, and how long its results live."""

import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .flops import flops_of


@dataclass
class Block:
    """One allocation of memory."""

    nbytes: int
    kind: str = "activations"


class Ledger:
    def __init__(self) -> None:
        self.flops = 0
        self.changes: list[tuple[Block, int]] = []  # taken with 1, and given back with -1
        self._live: dict[int, Block] = {}

    def take(self, storage: torch.UntypedStorage) -> None:
        if (key := id(storage)) not in self._live:
            self._live[key] = Block(storage.nbytes())
            self.changes.append((self._live[key], 1))
            weakref.finalize(storage, lambda: self.changes.append((self._live.pop(key), -1)))

    def mark(self, tensors: Iterable[Tensor | None], kind: str) -> None:
        """Label the memory of `tensors` as `kind`, for its whole lifetime."""
        for tensor in tensors:
            if tensor is not None and (block := self._live.get(id(tensor.untyped_storage()))):
                block.kind = kind

    def levels(self, **shares: float) -> list[float]:
        """The bytes before and after each change, with each kind counted at its share."""
        changes = (sign * b.nbytes * shares.get(b.kind, 0) for b, sign in self.changes)
        return list(itertools.accumulate(changes, initial=0.0))

    def peak(self, **shares: float) -> float:
        return max(self.levels(**shares))


class Tally(TorchDispatchMode):
    """Counts the FLOPs and memory of operations on fake tensors. Any value read from one is 0."""

    def __init__(self) -> None:
        super().__init__()
        self.ledger = Ledger()

    @contextmanager
    def apart(self) -> Iterator[Ledger]:
        outer, self.ledger = self.ledger, Ledger()
        try:
            yield self.ledger
        finally:
            self.ledger = outer

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operator is torch.ops.prim.device.default:
            return args[0].device if type(args[0]) is Tensor else args[0].fake_device
        if operator is torch.ops.aten._local_scalar_dense.default and _has_no_value(args[0]):
            return 0
        out = operator(*args, **(kwargs or {}))
        if not operator.is_view and not operator._schema.is_mutable:
            self.ledger.flops += flops_of(operator, args, kwargs or {}, out)
            for result in out if isinstance(out, tuple | list) else (out,):
                if isinstance(result, Tensor):
                    self.ledger.take(result.untyped_storage())
        return out


def _has_no_value(tensor: Tensor) -> bool:
    return getattr(tensor, "constant", tensor) is None
