"""One block of Wan, on diffusers' layers. Its own pass takes no mask, cache or position offset."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.transformers.transformer_wan import WanTransformerBlock
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask
from torch.utils.checkpoint import checkpoint

from ..causal import KV
from ..dit.network import modulated_norm
from ..flex import flex
from ..sparse import Grid, sparse_attention

_ROPE_BASE = 10_000.0
_LARGEST_POWER = 60  # of 2, whose square float32 still holds


@dataclass(frozen=True)
class Pattern:
    """Who attends to whom in self-attention. By default all do."""

    grid: Grid  # of the queries
    rope: Tensor  # RoPE, for the cached keys and then the new ones
    seen: tuple[tuple[range, tuple[int, ...]], ...] = ()  # frames of queries, and of their keys
    mask: BlockMask | None = None  # the same, for FlexAttention
    cached: bool = False
    sparsity: Tensor | None = None  # as a float, each value of a ramp would compile anew


def rope_parts(width: int) -> tuple[int, int, int]:
    """How much of a head turns with the frame, the row and the column."""
    space = 2 * (width // 6)
    return width - 2 * space, space, space


def rope_table(frames: list[int], rows: int, columns: int, width: int) -> Tensor:
    """Cosines and sines [L, 1, width / 2, 2]. With no table, a video can have any length."""
    axes = (torch.tensor(frames), torch.arange(rows), torch.arange(columns))
    angles = [
        place.reshape(-1, 1) * _ROPE_BASE ** -(torch.arange(0, size, 2).double() / size)
        for place, size in zip(torch.meshgrid(*axes, indexing="ij"), rope_parts(width), strict=True)
    ]
    angle = torch.cat(angles, dim=1)[:, None]
    return torch.stack([angle.cos(), angle.sin()], dim=-1).float()


def _rotated(x: Tensor, rope: Tensor) -> Tensor:
    pairs = x.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # which has no kernels for complex numbers
        (a, b), (cos, sin) = pairs.unbind(-1), rope.unbind(-1)
        rotated = torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1)
    else:
        rotated = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rope))
    return rotated.flatten(-2).to(x.dtype)


def _gelu(x: Tensor) -> Tensor:
    """Its tanh form. Compiled, (1 + tanh u) / 2 is far quicker as 1 / (1 + e^-2u)."""

    def by_a_power(y: Tensor) -> Tensor:
        power = y * (1 + 0.044715 * y * y) * (-2 * math.sqrt(2 / math.pi) / math.log(2))
        return y / (1 + power.clamp_max(_LARGEST_POWER).exp2())

    if not torch.compiler.is_compiling():
        return F.gelu(x, approximate="tanh")
    out: Tensor = checkpoint(by_a_power, x.float(), use_reentrant=False)  # or the power is kept
    return out.to(x.dtype)


def _heads(attention: Any, x: Tensor, norm: nn.RMSNorm | None = None) -> Tensor:
    """[B, ..., heads * D] -> [B, L, heads, D]"""
    if norm is not None:
        x = F.rms_norm(x, x.shape[-1:], norm.weight.to(x.dtype), norm.eps).to(x.dtype)
    return x.reshape(len(x), -1, attention.heads, x.shape[-1] // attention.heads)


def _keys_and_values(attention: Any, x: Tensor) -> KV:
    keys = _heads(attention, attention.to_k(x), attention.norm_k)
    return keys, _heads(attention, attention.to_v(x))


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)


def _of_frames(x: Tensor, frames: tuple[int, ...], tokens: int) -> Tensor:
    if frames[-1] - frames[0] + 1 == len(frames):
        return x[:, frames[0] * tokens : (frames[-1] + 1) * tokens]
    return torch.cat([x[:, frame * tokens : (frame + 1) * tokens] for frame in frames], dim=1)


class Block(WanTransformerBlock):  # type: ignore[misc]
    def forward(
        self,
        x: Tensor,
        time: Tensor,
        text: Tensor | KV,
        pattern: Pattern,
        past: tuple[KV, ...] = (),
    ) -> tuple[Tensor, tuple[KV, ...]]:
        """`x` [B, F, tokens, D] in float32, under `time` [B, F or 1, 6, D].

        For a cache, it also returns the keys and values of these frames, and those of the text.
        """
        dtype, eps = self.scale_shift_table.dtype, self.norm1.eps
        shift1, scale1, gate1, shift2, scale2, gate2 = (self.scale_shift_table + time).chunk(6, 2)
        attended, own = self._among_frames(
            modulated_norm(x, shift1, scale1, eps).to(dtype), pattern, past
        )
        x = torch.addcmul(x, gate1, self.attn1.to_out[0](attended.reshape(x.shape)))

        cross = self.attn2
        text = _keys_and_values(cross, text) if isinstance(text, Tensor) else text
        q = _heads(cross, cross.to_q(self.norm2(x).to(dtype)), cross.norm_q)
        x = x + cross.to_out[0](_attend(q, *text).reshape(x.shape))

        up, _, down = self.ffn.net
        hidden = _gelu(up.proj(modulated_norm(x, shift2, scale2, eps).to(dtype)))
        kept = tuple((k.detach(), v.detach()) for k, v in (own, text)) if pattern.cached else ()
        return torch.addcmul(x, gate2, down(hidden)), kept

    def _among_frames(self, x: Tensor, pattern: Pattern, past: tuple[KV, ...]) -> tuple[Tensor, KV]:
        attention, tokens = self.attn1, x.shape[2]
        q = _heads(attention, attention.to_q(x), attention.norm_q)
        k, v = own = _keys_and_values(attention, x)
        if past:
            k, v = (torch.cat(parts, dim=1) for parts in zip(*past, own, strict=True))
        q, k = _rotated(q, pattern.rope[-q.shape[1] :]), _rotated(k, pattern.rope)
        if pattern.sparsity is not None:
            gate = _heads(attention, self.to_gate_compress(x))
            return sparse_attention(q, k, v, gate, pattern.grid, pattern.sparsity), own
        if pattern.mask is not None:
            q, k, v = (t.transpose(1, 2) for t in (q, k, v))
            return flex(q, k, v, pattern.mask).transpose(1, 2), own
        if not pattern.seen:
            return _attend(q, k, v), own
        # The block-causal mask, a chunk at a time: what it hides is never computed.
        parts = [
            _attend(
                q[:, chunk.start * tokens : chunk.stop * tokens],
                *(_of_frames(t, frames, tokens) for t in (k, v)),
            )
            for chunk, frames in pattern.seen
        ]
        return torch.cat(parts, dim=1), own
