"""Pads a compiled denoiser's small batches, so that each shape is compiled at one batch size."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from ..base.condition import Condition
from ..models.base import Denoiser

# From the rows of a pass to the size of its micro-batch and the size to pad that to, if any.
Padding = Callable[[int], tuple[int, int] | None]


def pad_batches(module: nn.Module, padding: Padding) -> None:
    """Have the denoisers in `module` repeat rows to fill a batch, and drop them from the output.

    A pass may hold a micro-batch several times over, as guidance does. Each copy is padded.
    """
    if isinstance(module, Denoiser):
        module.forward = partial(_padded_pass, module.forward, padding)  # type: ignore[method-assign]
        return
    for child in module.children():
        pad_batches(child, padding)


def _padded_pass(
    forward: Callable[..., Any], padding: Padding, x: Tensor, *args: Any, **kwargs: Any
) -> Any:
    if not (sizes := padding(len(x))):
        return forward(x, *args, **kwargs)
    size, full = sizes

    def padded(value: Any) -> Any:
        has_rows = isinstance(value, Tensor) and value.shape[:1] == x.shape[:1]
        if not (has_rows or isinstance(value, Condition)):
            return value
        starts = range(0, len(value), size)
        return value[[start + row % size for start in starts for row in range(full)]]

    def real(output: Tensor) -> Tensor:
        return output.reshape(len(output) // full, full, *output.shape[1:])[:, :size].flatten(0, 1)

    own = {name: padded(value) for name, value in kwargs.items()}
    if (features := kwargs.get("features")) is not None:
        own["features"] = []
    output = forward(padded(x), *map(padded, args), **own)
    if features is not None:
        features += map(real, own["features"])
    return real(output)
