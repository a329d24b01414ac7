"""Replaying one block's cost for all of a network's blocks, to make planning quick.

They are alike, and fake tensors are slow. So one block is run for each shape of input, and every
call then takes that much memory and counts that much arithmetic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from ..models.attention_jvp import has_tangent
from .tally import Tally

Form = tuple[torch.Size, torch.dtype]


@dataclass
class _Trace:
    structure: Any  # of the result
    results: list[Form | None]
    flops: int
    scratch: float  # bytes, at the most
    kept: float = 0  # for the backward pass
    back_flops: int = 0
    back_scratch: float = 0


def replay(blocks: Sequence[nn.Module], tally: Tally, offload: bool = False) -> None:
    """Replace the blocks' passes. With `offload`, the inputs that they save are on the host."""
    traces: dict[object, _Trace] = {}
    for block in blocks:
        block.forward = partial(
            _call, traces, tally, offload, block.forward, list(block.parameters())
        )


def _call(
    traces: dict[object, _Trace],
    tally: Tally,
    offload: bool,
    forward: Callable[..., Any],
    parameters: list[Tensor],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    leaves, structure = tree_flatten((args, kwargs))
    inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if has_tangent(*inputs):  # a forward-mode pass is replayed as one on values and tangents
        split = partial(_on_pairs, forward)
        return _joined(_call(traces, tally, offload, split, parameters, _split((args, kwargs))))
    wanted = torch.is_grad_enabled()
    key = (wanted, *((t.shape, t.dtype, t.requires_grad) for t in (*inputs, *parameters)))

    def run(tensors: list[Tensor]) -> Any:
        own = iter(tensors)
        a, b = tree_unflatten(
            [next(own) if isinstance(x, Tensor) else x for x in leaves], structure
        )
        return forward(*a, **b)

    if key not in traces:
        traces[key] = _traced(tally, run, inputs, parameters)
    trace = traces[key]
    given = (*inputs, *(parameters if wanted else ()))
    moved = [offload and wanted and any(x is arg for arg in args) for x in inputs]
    return tree_unflatten(_Replayed.apply(trace, tally, moved, *given), trace.structure)


class _Pair(NamedTuple):
    value: Tensor
    tangent: Tensor


def _split(tree: Any) -> Any:
    return tree_map_only(Tensor, lambda x: _Pair(*unpack_dual(x)) if has_tangent(x) else x, tree)


def _joined(tree: Any) -> Any:
    return tree_map_only(_Pair, lambda p: make_dual(*p), tree, lambda x: isinstance(x, _Pair))


def _on_pairs(forward: Callable[..., Any], arguments: Any) -> Any:
    args, kwargs = _joined(arguments)
    return _split(forward(*args, **kwargs))


def _traced(
    tally: Tally, run: Callable[..., Any], inputs: list[Tensor], parameters: list[Tensor]
) -> _Trace:
    inputs = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
    with tally.apart() as ledger:
        results, structure = tree_flatten(run(inputs))
        forms = [None if x is None else (x.shape, x.dtype) for x in results]
        trace = _Trace(structure, forms, ledger.flops, ledger.peak(activations=1))
        ends = [
            (get_gradient_edge(x), x.shape, x.dtype) for x in results if x is not None and x.grad_fn
        ]
        del results
        if ends:
            trace.kept = ledger.levels(activations=1)[-1]
            given = [torch.empty(shape, dtype=dtype) for _, shape, dtype in ends]
            sources = [t for t in (*inputs, *parameters) if t.requires_grad]
            start = len(ledger.changes)
            with torch.autocast("cpu", enabled=False):
                grads = torch.autograd.grad([e[0] for e in ends], sources, given, allow_unused=True)
            ledger.mark(grads[sum(x.requires_grad for x in inputs) :], "gradients")
            levels = ledger.levels(activations=1)[start:]
            trace.back_flops = ledger.flops - trace.flops
            trace.back_scratch = max(levels) - levels[0]
    return trace


def _memory(nbytes: float) -> Tensor:
    return torch.empty(int(nbytes), dtype=torch.uint8)


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trace: _Trace, tally: Tally, moved: list[bool], *given: Tensor) -> Any:
        tally.ledger.flops += trace.flops
        _memory(trace.scratch)
        ctx.set_materialize_grads(False)
        inputs = list(zip(given, moved, strict=False))
        hosted = [_memory(x.nbytes) for x, move in inputs if move]
        tally.ledger.mark(hosted, "host")
        ctx.save_for_backward(_memory(trace.kept), *hosted, *(x for x, move in inputs if not move))
        ctx.forms = [(x.shape, x.dtype) if x.requires_grad else None for x, _ in inputs]
        ctx.trace, ctx.tally, ctx.parameters = trace, tally, given[len(inputs) :]
        ctx.fetched = sum(x.nbytes for x in hosted)
        return tuple(f and torch.empty(f[0], dtype=f[1]) for f in trace.results)

    @staticmethod
    def backward(ctx: Any, *_: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.tally.ledger.flops += ctx.trace.back_flops
        _memory(ctx.trace.back_scratch + ctx.fetched)
        for parameter in ctx.parameters:
            if parameter.requires_grad and parameter.grad is None:
                parameter.grad = torch.empty_like(parameter)
        grads = (form and torch.empty(form[0], dtype=form[1]) for form in ctx.forms)
        return None, None, None, *grads, *[None] * len(ctx.parameters)
