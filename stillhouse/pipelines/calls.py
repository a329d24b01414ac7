"""What the calls that generate audio share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import TypeVar

from ..base.schema import parse, plain

S = TypeVar("S")

MAX_DURATION_S = 3600


def number(value: object) -> object:
    """NumPy's as Python's."""
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else value


def changed(sampler: S, **given: object) -> S:
    """Checked. None keeps the card's setting."""
    changes = {key: number(value) for key, value in given.items() if value is not None}
    return parse(type(sampler), plain(sampler) | changes)


def keys_of(prompts: Sequence[str], seed: int) -> Iterator[tuple[int, str, int]]:
    """Of each one's randomness. Other prompts change none, and a repeated one gets a new one."""
    seen = Counter[str]()
    for prompt in prompts:
        seen[prompt] += 1
        yield int(seed), prompt, seen[prompt]
