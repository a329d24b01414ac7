"""FLOP counts of matrix products, convolutions and attention. The rest is not counted."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


def _attention(q: Tensor, k: Tensor, causal: bool) -> int:
    return 4 * q.numel() * k.shape[2] // (2 if causal else 1)


def _recurrent(x: Tensor, from_input: Tensor, from_state: Tensor, *_: Any) -> int:
    return 2 * x[..., 0].numel() * (from_input.numel() + from_state.numel())


def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, *others: Any) -> int:
    """Each gradient costs a forward pass. torch's own count for the weights ignores groups."""
    transposed, wanted = others[4], others[7]
    places = (x if transposed else grad).numel() // len(weight)
    return 2 * places * weight.numel() * sum(map(bool, wanted[:2]))


# What torch's own table lacks. A backward pass of attention computes the scores again.
_OURS: dict[Any, Callable[..., int]] = {
    aten._scaled_dot_product_flash_attention_for_cpu: lambda *a: _attention(
        a[0], a[1], any(a[4:5])
    ),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda *a: (
        _attention(a[1], a[2], a[7]) * 5 // 2
    ),
    aten.convolution_backward: _convolution_backward,
    aten.mkldnn_rnn_layer: _recurrent,
    aten.mkldnn_rnn_layer_backward: lambda *a: 2 * _recurrent(*a),
}


def flops_of(operator: Any, args: Any, kwargs: Any, out: Any) -> int:
    family = getattr(operator, "_overloadpacket", operator)
    if family in _OURS:
        return _OURS[family](*args)
    if family in flop_registry:
        return int(flop_registry[family](*args, **kwargs, out_val=out))
    return 0
