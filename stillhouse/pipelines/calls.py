"""Argument handling that the pipelines' `generate` methods share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import TypeVar

from ..base.schema import parse, plain

S = TypeVar("S")

MAX_DURATION_S = 3600


class Seeds(tuple[int, ...]):
    """A seed for each prompt of one batch, which `generate` takes in place of its one seed.

    Each sample is then the one that its prompt and seed give in a call of their own.
    """


def pass_size(seed: int | Seeds, usual: int) -> int:
    """How many samples a call makes at once. A batch of `Seeds` is never split."""
    return len(seed) if isinstance(seed, Seeds) else usual


def number(value: object) -> object:
    """Convert a NumPy number to Python's int or float. Anything else is returned as it is."""
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else value


def changed(sampler: S, **given: object) -> S:
    """Copy a sampler with the `given` settings, and check it. None keeps the card's setting."""
    changes = {key: number(value) for key, value in given.items() if value is not None}
    return parse(type(sampler), plain(sampler) | changes)


def keys_of(prompts: Sequence[str], seed: int | Seeds) -> Iterator[tuple[int, str, int]]:
    """Yield each prompt's RNG key. Other prompts do not change it, and a repeat gets a new one."""
    if isinstance(seed, Seeds):
        yield from ((own, prompt, 1) for own, prompt in zip(seed, prompts, strict=True))
        return
    seen = Counter[str]()
    for prompt in prompts:
        seen[prompt] += 1
        yield int(seed), prompt, seen[prompt]
