"""Tables that are worked out once, such as filters and positions."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from torch._subclasses.fake_tensor import unset_fake_temporarily

P = ParamSpec("P")
T = TypeVar("T")


def constant(function: Callable[P, T]) -> Callable[P, T]:
    """Cache a function's latest results, as real tensors even when a plan asks first."""

    @functools.lru_cache(maxsize=64)
    @functools.wraps(function)
    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        with unset_fake_temporarily():
            return function(*args, **kwargs)

    return cast(Callable[P, T], cached)
