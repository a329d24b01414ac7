"""Bidirectional attention that stays inside each of the documents that share a row."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from ...base.rng import send

_LEAST_FLEX_WIDTH = 16
_BLOCK = 128


class Documents:
    """Their lengths, in their order. Those of one length are quickest side by side."""

    def __init__(self, lengths: Sequence[int], device: torch.device, flex: bool = False) -> None:
        self.runs = [(length, len(list(run))) for length, run in itertools.groupby(lengths)]
        self.mask = block_mask(lengths, device) if flex else None

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """[1, heads, N, D] -> [1, N, heads, D]. Keys and values may have fewer heads."""
        q, k = q.to(v.dtype), k.to(v.dtype)  # under autocast, the rotation has left them in float32
        if self.mask is None or q.shape[-1] < _LEAST_FLEX_WIDTH:
            out: Tensor = self._each(q, k, v, scale)
        else:
            flex = _compiled_flex() if q.is_cuda else flex_attention
            out = flex(q, k, v, block_mask=self.mask, scale=scale, enable_gqa=True).transpose(1, 2)
        return out

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _each(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        sizes, outs = [length * count for length, count in self.runs], []
        parts = zip(*(x[0].transpose(0, 1).split(sizes) for x in (q, k, v)), strict=True)
        for (length, count), part in zip(self.runs, parts, strict=True):
            a, b, c = (x.unflatten(0, (count, length)).transpose(1, 2) for x in part)
            out = F.scaled_dot_product_attention(a, b, c, scale=scale, enable_gqa=True)
            outs.append(out.transpose(1, 2).flatten(0, 1))
        return torch.cat(outs)[None]


def block_mask(lengths: Sequence[int], device: torch.device) -> BlockMask:
    """From each block's first and last document: a mask of all pairs would take gigabytes."""
    ids = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    first, last = torch.stack([block[[0, -1]] for block in ids.split(_BLOCK)]).T
    shared = (first[:, None] <= last) & (first <= last[:, None])
    counts, order = shared.sum(dim=1), shared.argsort(dim=1, descending=True, stable=True)
    ids, counts, order = (
        send(x.int(), device) for x in (ids, counts[None, None], order[None, None])
    )

    def same(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return ids[query] == ids[key]

    return BlockMask.from_kv_blocks(
        counts, order, BLOCK_SIZE=_BLOCK, mask_mod=same, seq_lengths=(len(ids), len(ids))
    )


@functools.cache
def _compiled_flex() -> Any:
    return torch.compile(flex_attention, dynamic=False)
