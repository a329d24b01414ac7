"""The one attention that our own networks call. The kernel is chosen here."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask

from .attention_jvp import attention_with_tangent, has_tangent
from .fastvideo import fastvideo_attend
from .flex import flex
from .sparse import Grid, sparse_attention
from .tile_kernels import TileKernel

_BACKENDS = {  # in the order of falling back
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}
_preference = ExitStack()
_tile_kernel: TileKernel | None = None  # None: the device's own


def choose_kernels(dense: str, sparse: str, device: torch.device) -> None:
    """Choose the attention kernels of this whole process, in place of any earlier choice.

    `dense` goes first in torch's own order of kernels, so other libraries' networks follow it too,
    as do recomputed passes, and inputs that it cannot take go to the next. A CPU has no choice.
    """
    global _tile_kernel
    _tile_kernel = fastvideo_attend if sparse == "fastvideo" else None
    _preference.close()
    if dense == "default" or device.type == "cpu":
        return
    # On some GPUs, torch's first attention sets an order of its own, which would replace ours.
    F.scaled_dot_product_attention(*torch.zeros(3, 1, 1, 8, 8, device=device))
    order = [_BACKENDS[dense], *_BACKENDS.values()]
    _preference.enter_context(sdpa_kernel(list(dict.fromkeys(order)), set_priority=True))
    # A compiled block keeps its kernel, and the compiler's cache on disk does not know the order.
    config: Any = torch.compiler.config
    _preference.enter_context(config.patch(cache_key_tag=config.cache_key_tag + dense))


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
        out: Tensor = sparse_attention(q, k, v, mask.gate, mask.grid, mask.sparsity, _tile_kernel)
        return out
    grouped = q.shape[2] != k.shape[2]
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    if isinstance(mask, BlockMask):
        return flex(q, k, v, mask, scale).transpose(1, 2)
    if has_tangent(q, k, v):
        return attention_with_tangent(q, k, v, mask, causal, scale).transpose(1, 2)
    return F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=grouped
    ).transpose(1, 2)
