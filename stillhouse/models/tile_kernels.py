"""Attention from each tile of queries to some chosen tiles of keys, skipping all the others.

`q`, `k` and `v` are [B, heads, N, 64, D], and `chosen` [B, heads, N, kept] holds numbers of key
tiles. `real` [N, 64] marks the slots that hold a token; None means all.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.utils.flop_counter import register_flop_formula

from .flex import LEAST_WIDTH, listed

TileKernel = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor | None], Tensor]

TILE = 64
_LOG_2 = math.log(2)
_GATHERED_BYTES = 1 << 20  # of keys at a time, for each thread, to stay in its core's cache
_FLEX_BLOCKS = {"BLOCK_M": TILE, "BLOCK_N": TILE}


def gathered_attend(q: Tensor, k: Tensor, v: Tensor, chosen: Tensor, real: Tensor | None) -> Tensor:
    """Tile attention by gathering keys, for CPUs, where FlexAttention has no backward."""
    (count, heads, tiles, _), device = chosen.shape, q.device
    rows = chosen + tiles * torch.arange(count * heads, device=device).view(count, heads, 1, 1)
    bias = None if real is None else torch.where(real, 0.0, -torch.inf).repeat(count * heads, 1)
    queries, keys, values = (t.flatten(0, 2).float() for t in (q, k, v))
    queries = queries / (q.shape[-1] ** 0.5 * _LOG_2)
    out: Tensor = _forward(queries, keys, values, rows.flatten(0, 2), bias)[0]
    return out.view(q.shape).to(q.dtype)


@torch.library.custom_op("stillhouse::gathered", mutates_args=())
def _forward(
    q: Tensor, k: Tensor, v: Tensor, rows: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Attend a few query tiles at a time. Scores are in base 2, whose power is the cheaper."""
    out, log_total = torch.empty_like(q), q.new_empty(len(q), TILE, 1)
    for these, _, _, values, scores, _ in _pieces(q, k, v, rows, bias):
        top = scores.amax(dim=-1, keepdim=True)
        total = scores.sub_(top).exp2_().sum(dim=-1, keepdim=True)
        torch.bmm(scores, values, out=out[these]).div_(total)
        torch.add(top, total.log2_(), out=log_total[these])
    return out, log_total


@torch.library.custom_op("stillhouse::gathered_backward", mutates_args=())
def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    rows: Tensor,
    bias: Tensor | None,
    out: Tensor,
    log_total: Tensor,
    d_out: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `q`, `k` and `v`. The attention weights are computed again."""
    d_out, d_q = d_out.contiguous(), torch.empty_like(q)
    d_k, d_v = torch.zeros_like(k), torch.zeros_like(v)
    expected = (d_out * out).sum(dim=-1, keepdim=True)  # of d_weights, under the weights
    for these, picked, keys, values, scores, spare in _pieces(q, k, v, rows, bias):
        weights = scores.sub_(log_total[these]).exp2_()
        d_weights = torch.bmm(d_out[these], values.mT, out=spare)
        d_scores = d_weights.sub_(expected[these]).mul_(weights)
        torch.bmm(d_scores, keys, out=d_q[these])
        for total, left, right in ((d_k, d_scores, q), (d_v, weights, d_out)):
            part = torch.bmm(left.mT, right[these], out=keys)
            total.index_add_(0, picked, part.view(-1, *k.shape[1:]))
    return d_q.mul_(_LOG_2), d_k.mul_(_LOG_2), d_v


def _counted(products: int) -> Callable[..., int]:
    return lambda q, k, v, rows, *_, **__: 2 * products * math.prod(q) * rows[1] * TILE


_forward.register_autograd(
    lambda ctx, d_out, _: (*_backward(*ctx.saved_tensors, d_out), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs, *output),
)
# What `stillhouse plan` needs to know of them.
_forward.register_fake(lambda q, *_: (torch.empty_like(q), q.new_empty(len(q), TILE, 1)))
_backward.register_fake(lambda *given: tuple(map(torch.empty_like, given[:3])))
register_flop_formula(torch.ops.stillhouse.gathered)(_counted(2))
register_flop_formula(torch.ops.stillhouse.gathered_backward)(_counted(5))


def _pieces(
    q: Tensor, k: Tensor, v: Tensor, rows: Tensor, bias: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor, Tensor]]:
    """Yield the work on a few query tiles at a time.

    Each piece has their slice; the numbers, keys, values and scores of the tiles they chose; and a
    spare buffer. Every piece reuses the same memory, which is then already mapped and in the cache.
    """
    (_, kept), width = rows.shape, q.shape[-1]
    step = min(max(_GATHERED_BYTES // (kept * k[0].nbytes), 1) * torch.get_num_threads(), len(q))
    gathered = q.new_empty(2, step, kept * TILE, width)
    squares = q.new_empty(2, step, TILE, kept * TILE)
    for start in range(0, len(q), step):
        these = slice(start, start + step)
        picked, count = rows[these].flatten(), len(rows[these])
        (keys, values), (scores, spare) = gathered[:, :count], squares[:, :count]
        torch.index_select(k, 0, picked, out=keys.view(-1, TILE, width))
        torch.index_select(v, 0, picked, out=values.view(-1, TILE, width))
        torch.bmm(q[these], keys.mT, out=scores)
        if bias is not None:
            scores += bias.index_select(0, picked).view(count, 1, -1)
        yield these, picked, keys, values, scores, spare


@functools.cache
def _compiled_flex(half: bool) -> Any:
    """Compile FlexAttention.

    In half precision, only autotuning offers a backward kernel for blocks as small as a tile.
    """
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 32)
    quiet = {"autotune_num_choices_displayed": 0, "max_autotune_report_choices_stats": False}
    return torch.compile(flex_attention, dynamic=False, options={"max_autotune": half, **quiet})


def flex_attend(q: Tensor, k: Tensor, v: Tensor, chosen: Tensor, real: Tensor | None) -> Tensor:
    """Tile attention by FlexAttention, for GPUs. It reads the mask only in partly empty tiles."""
    tiles, width = q.shape[2], q.shape[-1]
    real = q.new_ones(tiles, TILE, dtype=torch.bool) if real is None else real
    used = chosen.new_zeros(*chosen.shape[:-1], tiles, dtype=torch.bool).scatter_(-1, chosen, True)
    slots, whole = real.flatten(), real.all(dim=1)

    def allowed(b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return used[b, h, query // TILE, key // TILE] & slots[key]

    mask = BlockMask.from_kv_blocks(
        *listed(used & ~whole), *listed(used & whole), BLOCK_SIZE=TILE, mask_mod=allowed
    )
    flat = [t.flatten(2, 3) for t in (q, k, v)]
    if width < LEAST_WIDTH:
        flat = [F.pad(t, (0, LEAST_WIDTH - width)) for t in flat]
    with torch.compiler.set_stance("default"):  # uncompiled, it would hold every score
        out: Tensor = _compiled_flex(q.element_size() == 2)(
            *flat, block_mask=mask, scale=width**-0.5, kernel_options=_FLEX_BLOCKS
        )
    return out[..., :width].reshape(q.shape)
