"""What a model is conditioned on: named tensors that share a batch axis."""

from collections.abc import Callable, Sequence
from typing import overload

import torch
import torch.nn.functional as F
from torch import Tensor

from .rng import send


class Condition:
    """Named tensors [B, ...]. `cond["label"]` is a tensor, and `cond[2:4]` some of the rows.

    The usual names are `label` [B], and `text` [B, L, D] with `text_mask` [B, L], which is true
    for real tokens. A family may add its own. `Condition(B)` holds nothing but a batch size.
    """

    def __init__(self, size: int | None = None, /, **tensors: Tensor) -> None:
        sizes = {len(tensor) for tensor in tensors.values()} | ({size} - {None})
        if len(sizes) != 1:
            shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
            raise ValueError(f"A condition needs one batch size, but has {size=} and {shapes}.")
        self.tensors, self._size = tensors, sizes.pop() or 0

    @classmethod
    def of_text(cls, text: Tensor) -> "Condition":
        """Wrap embedded texts [B, L, D] that come without a mask. Rows of zeros are padding."""
        return cls(text=text, text_mask=text.ne(0).any(dim=-1))

    @classmethod
    def cat(cls, conds: Sequence["Condition"]) -> "Condition":
        """Join batches. Shorter sequences, such as texts and their masks, are padded with zeros."""
        tensors = {name: torch.cat(_padded([c[name] for c in conds])) for name in conds[0].tensors}
        return cls(sum(map(len, conds)), **tensors)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    @overload
    def __getitem__(self, key: str) -> Tensor: ...

    @overload
    def __getitem__(self, key: slice | list[int]) -> "Condition": ...

    def __getitem__(self, key: str | slice | list[int]) -> "Tensor | Condition":
        if isinstance(key, str):
            if key not in self.tensors:
                raise KeyError(f"This condition has no {key!r}. It has {list(self.tensors)}.")
            return self.tensors[key]
        if isinstance(key, int):
            raise TypeError(f"A condition keeps its batch axis: take a row with cond[[{key}]].")
        size = len(range(len(self))[key] if isinstance(key, slice) else key)
        return Condition(size, **{name: tensor[key] for name, tensor in self.tensors.items()})

    def __repr__(self) -> str:
        shapes = (f"{name}={list(tensor.shape)}" for name, tensor in self.tensors.items())
        return f"Condition({', '.join([str(len(self)), *shapes])})"

    def replace(self, **tensors: Tensor) -> "Condition":
        return Condition(len(self), **(self.tensors | tensors))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Condition":
        """Apply a function that keeps the batch size to each tensor."""
        return self.replace(**{name: function(tensor) for name, tensor in self.tensors.items()})

    def to(self, device: torch.device) -> "Condition":
        return self.map(lambda tensor: send(tensor, device))

    def float(self) -> "Condition":
        """Convert the floating-point tensors to float32."""
        return self.map(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)

    def expand(self, size: int) -> "Condition":
        """Repeat a single row `size` times, without copying it."""
        return Condition(size, **{n: t.expand(size, *t.shape[1:]) for n, t in self.tensors.items()})

    def where(self, keep: Tensor, other: "Condition") -> "Condition":
        """Keep the rows for which `keep` [B] is true, and take the rest from `other`."""
        chosen = {}
        for name in self.tensors:
            own, theirs = _padded([self[name], other[name]])
            chosen[name] = torch.where(keep.view(-1, *[1] * (own.ndim - 1)), own, theirs)
        return self.replace(**chosen)


def _padded(tensors: list[Tensor]) -> list[Tensor]:
    """Pad the axis after the batch axis, if there is one, to a common length."""
    if tensors[0].ndim < 2:
        return tensors
    length, later_axes = max(t.shape[1] for t in tensors), (0, 0) * (tensors[0].ndim - 2)
    return [F.pad(t, (*later_axes, 0, length - t.shape[1])) for t in tensors]
