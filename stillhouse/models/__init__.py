"""Networks. Each architecture has a folder, whose `family.py` registers it."""

from collections.abc import Mapping
from typing import Any

from ..base.errors import UserError
from .base import Denoiser
from .family import FAMILIES


def empty_model(family: str, config: Mapping[str, Any]) -> Denoiser:
    """Build a denoiser whose parameters are on the meta device: shapes without memory."""
    if (found := FAMILIES.find(family)).task != "denoiser":
        raise UserError(
            f"A {family} model is for audio, and is no denoiser that this solver could take."
        )
    model: Denoiser = found.empty(config)
    return model
