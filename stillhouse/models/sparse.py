"""Video sparse attention (Zhang et al., 2025, arXiv:2505.13389).

Tokens are grouped into 4x4x4 tiles. A coarse stage attends between the tiles' means, and picks the
key tiles that each query tile's own tokens then attend to.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from ..base.constants import constant
from ..base.rng import send
from .tile_kernels import TILE, TileKernel, flex_attend, gathered_attend

Grid = tuple[int, int, int]  # frames, rows and columns of tokens
_SIDE = 4


@dataclass(frozen=True)
class Tiling:
    """Maps tokens between raster order and N tiles of 64 slots. Edge tiles may have empty slots."""

    token: Tensor  # [N * 64], the token in each slot; any, for an empty one
    slot: Tensor  # [L], the slot of each token
    real: Tensor | None  # [N, 64], false for the empty slots; None if there are none

    @staticmethod
    @constant
    def of(grid: Grid, device: torch.device) -> "Tiling":
        raster = torch.arange(math.prod(grid)).view(grid)
        padded = F.pad(raster, [n for side in grid[::-1] for n in (0, -side % _SIDE)], value=-1)
        token = rearrange(padded, "(t a) (h b) (w c) -> (t h w a b c)", a=_SIDE, b=_SIDE, c=_SIDE)
        slot, real = token.argsort()[-raster.numel() :], token.view(-1, TILE) >= 0
        token, slot = send(token.clamp_min(0), device), send(slot, device)
        return Tiling(token, slot, None if real.all() else send(real, device))

    def tiles(self, x: Tensor) -> Tensor:
        """Group tokens into tiles: [B, L, heads, D] -> [B, heads, N, 64, D]."""
        slots = x.transpose(1, 2).index_select(2, self.token)
        return slots.view(*slots.shape[:2], -1, TILE, x.shape[-1])

    def means(self, tiles: Tensor) -> Tensor:
        """The mean of each tile's real tokens, in float32."""
        if self.real is None:
            return tiles.mean(dim=3, dtype=torch.float32)
        sums = (tiles * self.real[..., None]).sum(dim=3, dtype=torch.float32)
        return torch.div(sums, self.real.sum(dim=1, keepdim=True))


def kept_tiles(sparsity: float, tiles: int) -> int:
    """How many tiles to keep, computed exactly: in floating point, ceil((1 - 0.7) * 10) is 4."""
    share = 1 - Fraction(sparsity).limit_denominator(10**6)
    return min(max(math.ceil(share * tiles), 1), tiles)


def ramped(target: float, increment: float, every: int, updates: int) -> float:
    return min(target, increment * (updates // every))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    gate: Tensor,
    grid: Grid,
    sparsity: float | Tensor,
    kernel: TileKernel | None = None,
) -> Tensor:
    """Sparse attention, fine + gate * coarse. Each tensor is [B, L, heads, D], in raster order."""
    tiling = Tiling.of(grid, q.device)
    with torch.autocast(q.device.type, enabled=False):
        q, k, v = map(tiling.tiles, (q, k, v))
        scores = tiling.means(q) @ tiling.means(k).mT / q.shape[-1] ** 0.5  # [B, heads, N, N]
        coarse = (scores.softmax(dim=-1) @ tiling.means(v)).to(v.dtype)
        chosen = (
            scores.detach()
            .topk(kept_tiles(float(sparsity), scores.shape[-1]), sorted=False)
            .indices
        )
        attend = kernel or (flex_attend if q.is_cuda else gathered_attend)
        fine = attend(q, k, v, chosen, tiling.real).flatten(2, 3)
    fine = fine.transpose(1, 2).index_select(1, tiling.slot)
    return torch.addcmul(fine, gate, coarse.transpose(1, 2).index_select(1, tiling.slot // TILE))
