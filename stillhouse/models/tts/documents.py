"""Bidirectional attention that stays inside each of the documents that share a row."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..attention import attention
from ..flex import span_mask


class Documents:
    """The documents of one row, by their lengths in order. Equal lengths are quickest adjacent."""

    def __init__(self, lengths: Sequence[int], device: torch.device, by_flex: bool = False) -> None:
        self.runs = [(length, len(list(run))) for length, run in itertools.groupby(lengths)]
        self.mask = None
        if by_flex:
            ends = torch.tensor([0, *lengths]).cumsum(dim=0)
            spans = torch.stack([0 * ends[1:], ends[:-1], ends[1:]], dim=1)
            self.mask = span_mask(spans.repeat_interleave(ends.diff(), dim=0), device)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """Attend within documents: [1, heads, N, D] -> [1, N, heads, D]."""
        # Under autocast, the rotation has left the queries and keys in float32.
        q, k, v = (x.to(v.dtype).transpose(1, 2) for x in (q, k, v))
        if self.mask is not None:
            return attention(q, k, v, self.mask, scale=scale)
        out: Tensor = self._each(q, k, v, scale)
        return out

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _each(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        sizes, outs = [length * count for length, count in self.runs], []
        parts = zip(*(x[0].split(sizes) for x in (q, k, v)), strict=True)
        for (length, count), part in zip(self.runs, parts, strict=True):
            a, b, c = (x.unflatten(0, (count, length)) for x in part)
            outs.append(attention(a, b, c, scale=scale).flatten(0, 1))
        return torch.cat(outs)[None]
