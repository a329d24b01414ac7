"""Attention's forward-mode derivative, which no fused kernel has (rCM, arXiv:2510.08431).

With P = softmax(S) and O = P V, the tangent is O' = P V' + H V - rowsum(H) O, where H = P * S'.
Each query's row stands alone, so a block of queries at a time bounds the memory.
"""

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual

SCORES_PER_BLOCK = 2**27  # 512 MiB in float32; a block holds three such tensors


def has_tangent(*tensors: Tensor) -> bool:
    """Whether a forward-mode derivative is being taken through any of these tensors."""
    if torch.compiler.is_compiling():  # such a pass is never compiled
        return False
    return any(unpack_dual(tensor).tangent is not None for tensor in tensors)


def attention_with_tangent(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    """Dense attention on dual tensors [B, heads, L, D], in float32 or more, as kernels do it."""
    dtype, exact = q.dtype, torch.promote_types(q.dtype, torch.float32)
    (batch, heads, length, width), keys = q.shape, k.shape[2]
    (q, dq), (k, dk), (v, dv) = (_parts(tensor, heads, exact) for tensor in (q, k, v))
    scale = width**-0.5 if scale is None else scale
    q, dq, k, dk = q * scale, dq * scale, k.mT, dk.mT
    mask = None if mask is None else mask.expand(batch, heads, length, keys)

    def block(rows: slice) -> tuple[Tensor, Tensor]:
        p = q[:, :, rows] @ k
        if mask is not None:
            p.masked_fill_(~mask[:, :, rows], -torch.inf)
        if causal:
            p += p.new_full(p.shape[2:], -torch.inf).triu_(rows.start + 1)
        p = p.softmax(dim=-1)
        if mask is not None:  # a query that sees no key gives zeros, as in the kernels
            p.masked_fill_(~mask[:, :, rows], 0)
        h = (dq[:, :, rows] @ k).add_(q[:, :, rows] @ dk).mul_(p)
        out = p @ v
        return out, p @ dv + h @ v - h.sum(dim=-1, keepdim=True) * out

    size = max(SCORES_PER_BLOCK // (batch * heads * keys), 1)
    with torch.autocast("cuda" if q.is_cuda else "cpu", enabled=False):
        blocks = [block(slice(start, start + size)) for start in range(0, length, size)]
    out, tangent = (torch.cat(parts, dim=2).to(dtype) for parts in zip(*blocks, strict=True))
    dual: Tensor = make_dual(out, tangent)
    return dual


def _parts(dual: Tensor, heads: int, dtype: torch.dtype) -> list[Tensor]:
    """The value and the tangent, with any grouped heads repeated. A constant's tangent is zero."""
    value, tangent = unpack_dual(dual)
    parts = [value, torch.zeros_like(value) if tangent is None else tangent]
    if (copies := heads // value.shape[1]) > 1:
        parts = [part.repeat_interleave(copies, dim=1) for part in parts]
    return [part.to(dtype).contiguous() for part in parts]
