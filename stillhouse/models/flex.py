"""FlexAttention for masks in which each token sees one span of keys, and perhaps the first few."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from ..base.rng import send

LEAST_WIDTH = 16  # of a head
_BLOCK = 128


def trains_by_flex(device: torch.device, head_width: int) -> bool:
    """Whether to use FlexAttention: only in training on a GPU, with heads that are wide enough.

    It has no backward on a CPU, and would compile anew for each of sampling's lengths.
    """
    return device.type == "cuda" and head_width >= LEAST_WIDTH and torch.is_grad_enabled()


def listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """The count and the indices of the true entries in each row of [..., queries, keys]."""
    order = blocks.to(torch.int8).argsort(dim=-1, descending=True, stable=True)
    return blocks.sum(dim=-1, dtype=torch.int32), order.to(torch.int32)


def span_mask(spans: Tensor, device: torch.device) -> BlockMask:
    """Build a block mask from `spans` [L, 3], which is on the CPU.

    Each token sees the keys below its first number, and from the second to below the third. It goes
    by each block's extremes, as a mask of all pairs would take gigabytes.
    """
    extremes = torch.stack([torch.stack(block.aminmax(dim=0)) for block in spans.split(_BLOCK)])
    least, most = extremes.permute(1, 2, 0)[..., None]
    first = torch.arange(0, len(spans), _BLOCK)
    some = (first < most[0]) | ((first + _BLOCK > least[1]) & (first < most[2]))
    every = (first + _BLOCK <= least[0]) | ((first >= most[1]) & (first + _BLOCK <= least[2]))
    sinks, start, stop = (send(column.int(), device) for column in spans.T)

    def allowed(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key < sinks[query]) | ((start[query] <= key) & (key < stop[query]))

    a, b, c, d = (send(x[None, None], device) for x in (*listed(some & ~every), *listed(every)))
    lengths = (len(spans), len(spans))
    return BlockMask.from_kv_blocks(a, b, c, d, _BLOCK, allowed, seq_lengths=lengths)


def flex(q: Tensor, k: Tensor, v: Tensor, mask: BlockMask, scale: float | None = None) -> Tensor:
    """Run FlexAttention on tensors [B, heads, L, D]. Keys and values may have fewer heads."""
    kernel = flex_attention if torch.compiler.is_compiling() or q.is_cpu else _compiled()
    out: Tensor = kernel(q, k, v, block_mask=mask, scale=scale, enable_gqa=True)
    return out


@functools.cache
def _compiled() -> Any:
    return torch.compile(flex_attention, dynamic=False)
