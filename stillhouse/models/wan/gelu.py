"""GELU, in its tanh approximation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_LARGEST_POWER = 60  # of 2, whose square float32 still holds


def gelu(x: Tensor) -> Tensor:
    """Apply torch's GELU, except when compiling for a CPU, where its tanh is three times slower."""
    if not (x.is_cpu and torch.compiler.is_compiling()):
        return F.gelu(x, approximate="tanh")
    out: Tensor = checkpoint(_by_a_power, x.float(), use_reentrant=False)  # or the power is kept
    return out.to(x.dtype)


def _by_a_power(x: Tensor) -> Tensor:
    """Compute x (1 + tanh u) / 2 as x / (1 + e^-2u), with the power in base 2."""
    power = x * (1 + 0.044715 * x * x) * (-2 * math.sqrt(2 / math.pi) / math.log(2))
    return x / (1 + power.clamp_max(_LARGEST_POWER).exp2())
