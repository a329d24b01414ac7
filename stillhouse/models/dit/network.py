"""A diffusion transformer (Peebles and Xie, 2023, arXiv:2212.09748).

Departures from the paper: it predicts a velocity and no variance, and its positions are learned.
A caption takes the place of a class as the mean of its token embeddings.
A model of several shapes takes its positions from the middle of one large table, as Stable
Diffusion 3 does (Esser et al., 2024, arXiv:2403.03206).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...base.condition import Condition
from ...base.schema import Count, Natural
from ..attention import attention
from ..base import Denoiser
from ..layers import TIME_FEATURES, modulated_norm, pooled_text, time_features


@dataclass(frozen=True)
class DiTConfig:
    channels: Count
    image_size: tuple[Count, Count]
    patch: Count
    width: Count
    depth: Count
    heads: Count
    num_classes: Natural = 0
    text_width: Natural = 0
    canvas: tuple[Count, Count] | None = None  # the size that has positions; if set, any size runs

    def __post_init__(self) -> None:
        height, width = self.image_size
        if height % self.patch or width % self.patch:
            fits = [n for n in range(1, height + 1) if height % n == width % n == 0]
            raise ValueError(
                f"model.patch={self.patch} does not tile {height}x{width} images; use one of {fits}"
            )
        if self.width % self.heads:
            raise ValueError(
                f"model.width={self.width} must be a multiple of model.heads={self.heads}"
            )


class Block(nn.Module):
    """Attention and an MLP, each under adaLN-Zero."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Linear(width, 6 * width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, c: Tensor) -> Tensor:
        """Transform tokens `x` [B, L, D] under the condition `c` [B, 1, D]."""
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(c).chunk(6, dim=-1)
        qkv = self.qkv(modulated_norm(x, shift1, scale1))
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).unbind(2)
        attended = attention(q, k, v).flatten(2)
        x = torch.addcmul(x, gate1, self.out(attended))
        hidden = F.silu(self.up(modulated_norm(x, shift2, scale2)))
        return torch.addcmul(x, gate2, self.down(hidden))


class DiT(Denoiser):
    lora_targets = ("qkv", "out", "up", "down")
    time_embedding_name = "time"
    has_forward_mode = True

    def __init__(self, config: DiTConfig) -> None:
        super().__init__()
        self.config = config
        self.shape = (config.channels, *config.image_size)
        self.grid = tuple(side // config.patch for side in config.canvas or config.image_size)
        self.size_multiple = config.patch if config.canvas else None
        self.feature_width = width = config.width
        self.feature_count, self.text_width = config.depth, config.text_width
        self.num_classes = config.num_classes
        pixels = config.channels * config.patch**2
        self.patches = nn.Linear(pixels, width)
        self.positions = nn.Parameter(torch.empty(math.prod(self.grid), width))
        self.time = nn.Sequential(
            nn.Linear(TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.classes = nn.Embedding(config.num_classes + 1, width)  # the last row means "no class"
        if config.text_width:
            self.text = nn.Linear(config.text_width, width)
        self.blocks = nn.ModuleList(Block(width, config.heads) for _ in range(config.depth))
        self.modulation = nn.Linear(width, 2 * width)
        self.head = nn.Linear(width, pixels)

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.named_parameters():
            value = torch.zeros(parameter.shape)
            if name in ("positions", "classes.weight"):
                value.normal_(std=0.3, generator=generator)
            elif value.ndim == 2 and not name.endswith(("modulation.weight", "head.weight")):
                nn.init.xavier_uniform_(value, generator=generator)
            yield name, value

    def embed(self, cond: Condition) -> Tensor:
        if self.takes != "text":
            none = torch.zeros(len(cond), dtype=torch.int64, device=self.positions.device)
            return cast(Tensor, self.classes(cond["label"] if self.num_classes else none))
        pooled = pooled_text(cond).to(self.positions.dtype)
        return cast(Tensor, self.text(pooled) + self.classes.weight)

    def positions_of(self, rows: int, columns: int) -> Tensor:
        """The positions [rows * columns, D] of a grid. One beyond the table's stretches it."""
        if (rows, columns) == self.grid:
            return self.positions
        table: Tensor = self.positions.unflatten(0, self.grid)
        height, width = max(rows, self.grid[0]), max(columns, self.grid[1])
        if (height, width) != self.grid:
            planes = F.interpolate(table.permute(2, 0, 1)[None], (height, width), mode="bilinear")
            table = planes[0].permute(1, 2, 0)
        top, left = (height - rows) // 2, (width - columns) // 2
        return table[top : top + rows, left : left + columns].flatten(0, 1)

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        p, dtype = self.config.patch, self.positions.dtype
        c = F.silu(self.time(time_features(sigma).to(dtype)) + self.embed(cond))[:, None]
        tokens = rearrange(x.to(dtype), "b c (h p) (w q) -> b (h w) (c p q)", p=p, q=p)
        rows, columns = (side // p for side in x.shape[2:])
        tokens = self.patches(tokens) + self.positions_of(rows, columns)
        for block in self.blocks:
            tokens = block(tokens, c)
            if features is not None:
                features.append(tokens)
        out: Tensor = self.head(modulated_norm(tokens, *self.modulation(c).chunk(2, dim=-1)))
        out = rearrange(out, "b (h w) (c p q) -> b c (h p) (w q)", h=rows, p=p, q=p)
        return out.float()
