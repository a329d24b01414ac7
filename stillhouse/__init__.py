"""Stillhouse trains, fine-tunes and distils generative models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cards.authoring import (
        create_model_card,
        create_model_card_from_training_folder,
        register_model_card,
        save_model_card,
    )
    from .pipelines.loading import load

__version__ = "0.1.0"
__all__ = [
    "create_model_card",
    "create_model_card_from_training_folder",
    "load",
    "register_model_card",
    "save_model_card",
]


def __getattr__(name: str) -> Any:
    if name in __all__:  # on demand, so that `stillhouse --help` need not import torch
        module = "pipelines.loading" if name == "load" else "cards.authoring"
        return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
