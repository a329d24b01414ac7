"""Released architectures, tiny and with seeded random weights, for trying a recipe on a CPU."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..base import files
from ..models.encoders import loading
from ..models.family import FAMILIES

TOY = "toy-"  # how their names begin


def toys() -> dict[str, Callable[[], Any]]:
    """The maker of each toy pipeline, by the reference that names it."""
    return {name: make for family in FAMILIES.values() for name, make in family.toys().items()}


def toy_folder(name: str) -> Path:
    """The folder of a toy pipeline, which is made on first use, with no download."""
    folder = files.outputs_dir() / "toys" / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch, loading(folder):
            torch.default_generator.manual_seed(0)
            toys()[name]().save_pretrained(made := Path(scratch) / name)
            with suppress(OSError):  # another process was quicker
                made.rename(folder)
    return folder
