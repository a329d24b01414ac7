"""Helpers for the networks that are built on diffusers' classes.

Each subclasses the class that it adapts, so that its parameters keep their released names.
"""

import difflib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..base.schema import Count


@dataclass(frozen=True)
class AdaptedConfig:
    network: dict[str, Any]  # the config.json of diffusers' model
    scheduler: dict[str, Any]  # and that of its scheduler
    size: tuple[Count, Count] | None = None  # of a sample; None is the released model's


def arguments(kind: type, config: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the config entries that a constructor takes. Released configs hold obsolete ones too."""
    names = inspect.signature(kind).parameters
    for key in config.keys() - names.keys():
        for guess in difflib.get_close_matches(key, names.keys() - config.keys(), 1, cutoff=0.92):
            raise ValueError(f"its config has the unknown key {key!r}. Did you mean {guess!r}?")
    return {key: value for key, value in config.items() if key in names}


@contextmanager
def tapping(
    modules: Sequence[nn.Module], features: list[Tensor] | None, tokens: Callable[[Any], Tensor]
) -> Iterator[None]:
    """Append `tokens` of each module's output to `features`, unless that is None."""
    with ExitStack() as hooks:
        if features is not None:
            for module in modules:
                hooks.enter_context(
                    module.register_forward_hook(lambda _, __, out: features.append(tokens(out)))
                )
        yield
