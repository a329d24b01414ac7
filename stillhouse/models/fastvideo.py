"""Tile attention by `fastvideo-kernel`, the package of sparse attention's authors.

The call is the same in its versions 0.2.6 and 0.3.5. It has never run on a GPU here.
"""

import importlib
from typing import Any

import torch
from torch import Tensor

from ..base.errors import UserError
from .tile_kernels import TILE

_HEAD_WIDTHS = (64, 128)


def check(device: torch.device) -> None:
    """Raise a `UserError` unless the kernel can run on `device`."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        raise UserError(
            f"kernels.sparse=fastvideo needs an NVIDIA GPU with bfloat16 (A100 or later), which "
            f"{device} is not. Set kernels.sparse=default."
        )
    _kernel()


def _kernel() -> Any:
    try:
        return importlib.import_module("fastvideo_kernel.block_sparse_attn").block_sparse_attn
    except ImportError as error:
        raise UserError(
            f"kernels.sparse=fastvideo cannot import its package ({error}). "
            "Run: pip install fastvideo-kernel"
        ) from None


def fastvideo_attend(
    q: Tensor, k: Tensor, v: Tensor, chosen: Tensor, real: Tensor | None
) -> Tensor:
    """Tile attention in bfloat16, on the arguments that `tile_kernels` describes."""
    tiles, width = q.shape[2], q.shape[-1]
    if width not in _HEAD_WIDTHS:
        raise UserError(
            f"kernels.sparse=fastvideo takes heads 64 or 128 wide, and this model's are {width}. "
            "Set kernels.sparse=default."
        )
    sizes = chosen.new_full((tiles,), TILE)
    if real is not None:
        # The kernel is told only how many tokens a tile has, so they must come first in it.
        order = real.to(torch.int8).argsort(dim=1, descending=True, stable=True)[..., None]
        k, v = (t.where(real[..., None], 0).gather(3, order.expand_as(t)) for t in (k, v))
        sizes = real.sum(dim=1)
    used = chosen.new_zeros(*chosen.shape[:-1], tiles, dtype=torch.bool).scatter_(-1, chosen, True)
    flat = (t.flatten(2, 3).bfloat16().contiguous() for t in (q, k, v))
    out: Tensor = _kernel()(*flat, used, sizes.int())[0]
    return out.view(q.shape).to(q.dtype)
