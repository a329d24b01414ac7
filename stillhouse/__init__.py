"""Stillhouse trains, fine-tunes and distils generative models."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pipelines.images import load

__version__ = "0.1.0"
__all__ = ["load"]


def __getattr__(name: str) -> Any:
    if name == "load":  # on demand, so that `stillhouse --help` need not import torch
        from .pipelines.images import load

        return load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
