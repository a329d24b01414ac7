"""Sparse attention against torch's fused dense attention, forward and backward."""

from functools import partial

import torch
import torch.nn.functional as F

from stillhouse.models import sparse

from .comparison import Comparison

GRID = (16, 32, 32)  # 16,384 tokens


def passes(grid, sparsity, device):
    """Run attention forward and backward on two heads of 64, densely if `sparsity` is None."""
    shape = (1, grid[0] * grid[1] * grid[2], 2, 64)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    inputs = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for _ in range(4)]
    while True:
        if sparsity is None:
            out = F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in inputs[:3]))
        else:
            out = sparse.sparse_attention(*inputs, grid, sparsity)
        yield torch.autograd.grad(out, inputs, torch.ones_like(out), allow_unused=True)


def sparse_attention():
    return Comparison(partial(passes, GRID, None), partial(passes, GRID, 0.8))
