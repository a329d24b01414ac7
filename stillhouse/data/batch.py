"""What a solver's loss is given."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """A micro-batch."""

    x: Tensor  # [B, ...]
    cond: Tensor  # [B, ...]
    rows: range  # the samples' places in the global batch, which fix their randomness


class Examples(Protocol):
    """A dataset that can be pickled for loader workers, and read many examples at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: list[int], /) -> tuple[Tensor, Tensor]:
        """The `x` and `cond` of a batch."""
        ...
