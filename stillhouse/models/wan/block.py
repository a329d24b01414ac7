"""One block of Wan, on diffusers' layers, whose own pass takes no mask, cache or offset."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.transformers.transformer_wan import WanTransformerBlock
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask

from ..attention import SparseTiles, attention
from ..causal import KV
from ..layers import modulated_norm
from ..sequence import SequenceGroup
from ..sparse import Grid
from .gelu import gelu

_ROPE_BASE = 10_000.0


@dataclass(frozen=True)
class Pattern:
    """The self-attention pattern: which keys each query sees. By default it sees all."""

    grid: Grid  # of the queries
    rope: Tensor  # RoPE, for the cached keys and then the new ones
    seen: tuple[tuple[range, tuple[int, ...]], ...] = ()  # frames of queries, and of their keys
    mask: BlockMask | None = None  # the same, for FlexAttention
    cached: bool = False
    sparsity: Tensor | None = None  # as a float, each value of a ramp would compile anew
    group: SequenceGroup = field(default_factory=SequenceGroup)

    def over_all_tokens(self, *tensors: Tensor) -> list[Tensor]:
        """Turn this rank's tokens of each [B, L, heads, D] into its heads of all tokens."""
        frames, rows, columns = self.grid
        return self.group.to_heads(tensors, frames, rows * columns)


def rope_parts(width: int) -> tuple[int, int, int]:
    """Split a head's width between the RoPE of the frame, the row and the column."""
    space = 2 * (width // 6)
    return width - 2 * space, space, space


def rope_table(frames: list[int], rows: int, columns: int, width: int) -> Tensor:
    """RoPE's cosines and sines [L, 1, width / 2, 2], computed for a video of any length."""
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


def _heads(layer: Any, x: Tensor, norm: nn.RMSNorm | None = None) -> Tensor:
    """Normalise and split heads: [B, ..., heads * D] -> [B, L, heads, D]."""
    if norm is not None:
        x = F.rms_norm(x, x.shape[-1:], norm.weight.to(x.dtype), norm.eps).to(x.dtype)
    return x.reshape(len(x), -1, layer.heads, x.shape[-1] // layer.heads)


def _keys_and_values(layer: Any, x: Tensor) -> KV:
    keys = _heads(layer, layer.to_k(x), layer.norm_k)
    return keys, _heads(layer, layer.to_v(x))


def _of_frames(x: Tensor, frames: tuple[int, ...], tokens: int) -> Tensor:
    if frames[-1] - frames[0] + 1 == len(frames):
        return x[:, frames[0] * tokens : (frames[-1] + 1) * tokens]
    return torch.cat([x[:, frame * tokens : (frame + 1) * tokens] for frame in frames], dim=1)


class Block(WanTransformerBlock):  # type: ignore[misc]
    def forward(
        self,
        x: Tensor,
        time: Tensor,
        text: Tensor | KV | None,
        pattern: Pattern,
        past: tuple[KV, ...] = (),
        image: Tensor | None = None,
    ) -> tuple[Tensor, tuple[KV, ...]]:
        """Transform `x` [B, F, tokens, D] in float32, under `time` [B, F or 1, 6, D].

        For a cache, it also returns the keys and values of these frames, and those of the text.
        With no `text`, it computes only the former. An `x` of B / 2 rows stands for both halves.
        """
        dtype, eps = self.scale_shift_table.dtype, self.norm1.eps
        shift1, scale1, gate1, shift2, scale2, gate2 = (self.scale_shift_table + time).chunk(6, 2)
        if shared := len(x) < len(time):
            shift1, scale1, gate1 = (t[: len(x)] for t in (shift1, scale1, gate1))
        normed = modulated_norm(x, shift1, scale1, eps).to(dtype)
        if text is None:
            k, v = pattern.over_all_tokens(*_keys_and_values(self.attn1, normed))
            return x, ((k, v),)
        attended, own = self._among_frames(normed, pattern, past)
        attended = pattern.group.to_tokens(attended, pattern.grid[0])
        x = torch.addcmul(x, gate1, self.attn1.to_out[0](attended.reshape(x.shape)))
        x = torch.cat([x, x]) if shared else x

        cross = self.attn2
        text = _keys_and_values(cross, text) if isinstance(text, Tensor) else text
        q = _heads(cross, cross.to_q(self.norm2(x).to(dtype)), cross.norm_q)
        read = attention(q, *text)
        if image is not None and cross.add_k_proj is not None:  # CLIP's tokens, in Wan 2.1 I2V
            keys = _heads(cross, cross.add_k_proj(image), cross.norm_added_k)
            read = read + attention(q, keys, _heads(cross, cross.add_v_proj(image)))
        x = x + cross.to_out[0](read.reshape(x.shape))

        up, _, down = self.ffn.net
        hidden = gelu(up.proj(modulated_norm(x, shift2, scale2, eps).to(dtype)))
        kept = (own, text) if pattern.cached else () if torch.is_grad_enabled() else (text,)
        x = torch.addcmul(x, gate2, down(hidden))
        return x, tuple((k.detach(), v.detach()) for k, v in kept)

    def _among_frames(self, x: Tensor, pattern: Pattern, past: tuple[KV, ...]) -> tuple[Tensor, KV]:
        layer, tokens = self.attn1, pattern.grid[1] * pattern.grid[2]
        q, k, v, *gate = pattern.over_all_tokens(
            _heads(layer, layer.to_q(x), layer.norm_q),
            *_keys_and_values(layer, x),
            *([] if pattern.sparsity is None else [_heads(layer, self.to_gate_compress(x))]),
        )
        own = k, v
        if past:
            k, v = (torch.cat(parts, dim=1) for parts in zip(*past, own, strict=True))
        q, k = _rotated(q, pattern.rope[-q.shape[1] :]), _rotated(k, pattern.rope)
        if pattern.sparsity is not None:
            return attention(q, k, v, SparseTiles(pattern.grid, pattern.sparsity, *gate)), own
        if not pattern.seen:
            return attention(q, k, v, pattern.mask), own
        # The block-causal mask, a chunk at a time: what it hides is never computed.
        parts = [
            attention(
                q[:, chunk.start * tokens : chunk.stop * tokens],
                *(_of_frames(t, frames, tokens) for t in (k, v)),
            )
            for chunk, frames in pattern.seen
        ]
        return torch.cat(parts, dim=1), own
