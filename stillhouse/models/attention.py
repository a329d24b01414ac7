"""The one attention that our own networks call. The kernel is chosen here."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from .flex import flex
from .sparse import Grid, sparse_attention


@dataclass(frozen=True)
class SparseTiles:
    """Asks for video sparse attention, over tokens in raster order."""

    grid: Grid
    sparsity: Tensor | float
    gate: Tensor  # of the coarse stage, in the shape of the queries


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | BlockMask | SparseTiles | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attend from queries to keys, each [B, L, heads, D]. Keys and values may have fewer heads.

    A boolean `mask` broadcasts to [B, heads, queries, keys]; a `BlockMask` runs FlexAttention.
    """
    if isinstance(mask, SparseTiles):
        out: Tensor = sparse_attention(q, k, v, mask.gate, mask.grid, mask.sparsity)
        return out
    grouped = q.shape[2] != k.shape[2]
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    if isinstance(mask, BlockMask):
        return flex(q, k, v, mask, scale).transpose(1, 2)
    return F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=grouped
    ).transpose(1, 2)
