"""Networks, by the family names that cards use."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..base.errors import unknown
from ..base.schema import parse
from .base import Denoiser
from .dit import DiT, DiTConfig

FAMILIES: dict[str, tuple[type, Callable[[Any], Denoiser]]] = {"dit": (DiTConfig, DiT)}


def empty_model(family: str, config: Mapping[str, Any]) -> Denoiser:
    """A network on the meta device: shapes without memory."""
    if family not in FAMILIES:
        raise unknown("model family", family, FAMILIES)
    schema, network = FAMILIES[family]
    with torch.device("meta"):
        return network(parse(schema, config, "model_config."))
