"""Bidirectional attention that stays inside each of the documents that share a row."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..flex import flex, span_mask


class Documents:
    """Their lengths, in their order. Those of one length are quickest side by side."""

    def __init__(self, lengths: Sequence[int], device: torch.device, by_flex: bool = False) -> None:
        self.runs = [(length, len(list(run))) for length, run in itertools.groupby(lengths)]
        self.mask = None
        if by_flex:
            ends = torch.tensor([0, *lengths]).cumsum(dim=0)
            spans = torch.stack([0 * ends[1:], ends[:-1], ends[1:]], dim=1)
            self.mask = span_mask(spans.repeat_interleave(ends.diff(), dim=0), device)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """[1, heads, N, D] -> [1, N, heads, D]. Keys and values may have fewer heads."""
        q, k = q.to(v.dtype), k.to(v.dtype)  # under autocast, the rotation has left them in float32
        if self.mask is not None:
            return flex(q, k, v, self.mask, scale).transpose(1, 2)
        out: Tensor = self._each(q, k, v, scale)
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
