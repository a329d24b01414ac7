"""Remembering slow results, such as hashes of files, while a run starts."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

T = TypeVar("T")

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("results", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Have `once` keep its results until the outermost such block ends. Files may change later."""
    outer = _results.get()
    token = _results.set({} if outer is None else outer)
    try:
        yield
    finally:
        _results.reset(token)


def once(function: Callable[..., T], *arguments: Hashable) -> T:
    """Call `function`, unless this `remembering` block has made the same call."""
    if (results := _results.get()) is None:
        return function(*arguments)
    if (key := (function, arguments)) not in results:
        results[key] = function(*arguments)
    return cast(T, results[key])
