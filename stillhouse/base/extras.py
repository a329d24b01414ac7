"""Optional dependencies, imported when first needed."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .errors import UserError

_EXTRAS = {
    **dict.fromkeys(["accelerate", "av", "diffusers", "huggingface_hub", "peft"], "vision"),
    **dict.fromkeys(["pyarrow", "tokenizers", "transformers"], "vision"),
    **dict.fromkeys(["jiwer", "julius", "pystoi", "soundfile", "soxr"], "audio"),
    "torchaudio": "higgs",
    "visqol": "visqol",
    "wandb": "wandb",
}


def need(name: str, package: str | None = None, extra: str | None = None) -> Any:
    """Import a module, or name the extra that it lacks: `extra`, if several have it."""
    try:
        return importlib.import_module(name, package)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in _EXTRAS:
            raise
        command = f'pip install ".[{extra or _EXTRAS[missing]}]"'
        raise UserError(f"This needs {missing}. In the checkout, run: {command}") from None


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Where it would warn of something that is no fault, and that no user can change."""
    logs = need("transformers").logging
    level = logs.get_verbosity()
    logs.set_verbosity_error()
    try:
        yield
    finally:
        logs.set_verbosity(level)
