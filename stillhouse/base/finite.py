"""Catches NaN and infinity in a model's samples, before a clamp or an argmax hides them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from torch import Tensor, nn

from .errors import UserError

T = TypeVar("T")

_faults: ContextVar[list[bool] | None] = ContextVar("faults", default=None)


def checked(x: Tensor) -> Tensor:
    """Return `x` if it is finite, or else raise. It waits for the device: no training step may.

    Under `tolerating`, it notes the fault, and returns zeros in place of the bad values.
    """
    if x.isfinite().all():
        return x
    if (faults := _faults.get()) is None:
        raise UserError(
            "The model's output is not finite (NaN or infinity). Its weights may have diverged, or "
            "a value overflowed: try an earlier step, float32, or the default sampling settings."
        )
    faults.append(True)
    return x.nan_to_num(0, 0, 0)


def check_output(module: nn.Module, inputs: object, output: object) -> None:
    """A forward hook that checks a module's output, for code that hides it before it returns."""
    if isinstance(output, Tensor):
        checked(output)


@contextmanager
def checking_parts(module: nn.Module) -> Iterator[None]:
    """Check the output of each of a module's children, for a while."""
    with ExitStack() as hooks:
        for part in module.children():
            hooks.enter_context(part.register_forward_hook(check_output))
        yield


def tolerating(function: Callable[[], T]) -> tuple[T, bool]:
    """Call `function` to its end, and tell whether all that it passed to `checked` was finite."""
    token = _faults.set(faults := list[bool]())
    try:
        return function(), not faults
    finally:
        _faults.reset(token)
