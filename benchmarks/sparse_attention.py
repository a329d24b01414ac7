"""Sparse attention against dense, forward and backward, taking turns in one run."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

from stillhouse.models.sparse import sparse_attention


def seconds(attend: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> float:
    wait = torch.cuda.synchronize if inputs[0].is_cuda else lambda: None
    wait()
    began = time.perf_counter()
    out = attend(*inputs)
    torch.autograd.grad(out, inputs, torch.ones_like(out), allow_unused=True)
    wait()
    return time.perf_counter() - began


def dense(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, v)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--grid", type=int, nargs=3, default=(16, 32, 32), help="of tokens")
    parser.add_argument("--heads", type=int, nargs=2, default=(2, 64), help="count and width")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    grid = tuple(options.grid)
    shape = (1, grid[0] * grid[1] * grid[2], *options.heads)
    dtype = torch.bfloat16 if options.device.type == "cuda" else torch.float32
    inputs = [
        torch.randn(shape, device=options.device, dtype=dtype, requires_grad=True) for _ in range(4)
    ]
    sides = {"dense": dense} | {
        f"sparsity {s}": lambda *tensors, s=s: sparse_attention(*tensors, grid, s)
        for s in (0.8, 0.9)
    }
    _, *turns = (
        {name: seconds(attend, inputs) for name, attend in sides.items()}
        for _ in range(options.turns + 1)
    )
    print(f"{shape[1]} tokens, {options.device}, {torch.get_num_threads()} threads")
    for name in sides:
        ratios = [turn["dense"] / turn[name] for turn in turns]
        took_ms = 1000 * statistics.median(turn[name] for turn in turns)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name}: {took_ms:.1f} ms, {statistics.median(ratios):.2f}x ({spread})")


if __name__ == "__main__":
    main()
