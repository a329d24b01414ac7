"""The derivative of a network's output along a trajectory, for MeanFlow, sCM and rCM."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.forward_ad import dual_level, make_dual, unpack_dual

from ..sampling.path import per_sample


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
        with torch.compiler.set_stance("force_eager"), dual_level():
            duals = make_dual(x, direction), make_dual(sigma, torch.ones_like(sigma))
            tangent = unpack_dual(f(*duals)).tangent
        assert tangent is not None, "the output must depend on x"
        return tangent
    ends = (sigma + difference).clamp_max(1), (sigma - difference).clamp_min(floor)
    above, below = (f(x + per_sample(end - sigma, x) * direction, end) for end in ends)
    return (above - below) / per_sample(ends[0] - ends[1], x).clamp_min(1e-12)
