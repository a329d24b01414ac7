"""The derivative of a network's output along a trajectory, for MeanFlow, sCM and rCM."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import dual_level, make_dual, unpack_dual
from torch.overrides import TorchFunctionMode

from ..models.attention_jvp import has_tangent
from ..models.sequence import all_to_all
from .path import per_sample


@torch.no_grad()
def time_derivative(
    f: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    sigma: Tensor,
    direction: Tensor,
    difference: float | None = None,
    floor: Tensor | float = 0.0,
) -> Tensor:
    """The derivative in sigma of `f(x, sigma)`, where `x` moves by dx / dsigma = `direction`.

    It is a Jacobian-vector product, in one forward-mode pass. With a `difference`, it is a central
    difference of that step, in two ordinary passes, one-sided at `floor` and at 1.
    """
    if difference is None:
        # Compiled kernels would drop the tangents.
        with torch.compiler.set_stance("force_eager"), dual_level(), _LinearRules():
            duals = make_dual(x, direction), make_dual(sigma, torch.ones_like(sigma))
            tangent: Tensor | None = unpack_dual(f(*duals)).tangent
        assert tangent is not None, "the output must depend on x"
        return tangent
    ends = (sigma + difference).clamp_max(1), (sigma - difference).clamp_min(floor)
    above, below = (f(x + per_sample(end - sigma, x) * direction, end) for end in ends)
    return (above - below) / per_sample(ends[0] - ends[1], x).clamp_min(1e-12)


class _LinearRules(TorchFunctionMode):
    """Applies a linear operation to a value and to its tangent, where torch's own rule is poor.

    The exchange of sequence parallelism has no rule. For a layer, torch computes terms for its
    weights' zero tangents: a third matrix product, and sums that `stillhouse plan` cannot trace.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.stillhouse.all_to_all.default and has_tangent(*args):
            return make_dual(*map(all_to_all, unpack_dual(args[0])))
        if func is F.linear and not kwargs and _only_the_first_moves(*args):
            value, tangent = unpack_dual(args[0])
            return make_dual(func(value, *args[1:]), func(tangent, args[1]))
        if func is F.layer_norm and kwargs.get("weight") is not None:
            weight, bias = kwargs["weight"], kwargs.get("bias")
            if _only_the_first_moves(args[0], weight, bias):
                normed = func(*args, **kwargs | {"weight": None, "bias": None})
                value, tangent = (part * weight.to(normed.dtype) for part in unpack_dual(normed))
                return make_dual(value if bias is None else value + bias.to(value.dtype), tangent)
        return func(*args, **kwargs)


def _only_the_first_moves(x: Tensor, *weights: Tensor | None) -> bool:
    return has_tangent(x) and not has_tangent(*(w for w in weights if w is not None))
