"""Reads the files that AudioCraft exports: weights, with their run's config as text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..base import reading
from ..base.errors import UserError
from ..base.schema import flatten, parse
from ..base.tensors import read_tensors

SUFFIXES = (".bin", ".th", ".pt")
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_REQUIRED: Any = object()


@dataclass(frozen=True)
class Export:
    path: Path
    tensors: dict[str, Tensor]
    config: dict[str, Any]  # by dotted key
    pretrained: str | None  # the name of a released codec, in place of the rest

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """A value of the config. Plain references to other keys are followed, and no resolver."""
        value = self.config.get(key, default)
        for _ in self.config:  # a loop of references ends here
            if not (match := isinstance(value, str) and _REFERENCE.fullmatch(value)):
                break
            value = self.config.get(match[1], _REQUIRED)
        if value is _REQUIRED or (isinstance(value, str) and "${" in value):
            raise UserError(f"The config in {self.path} gives no plain value for {key}.")
        return value

    def checked(self, kind: Any, key: str, default: Any = _REQUIRED) -> Any:
        """A value of the config, which must be of a type that `parse` knows."""
        return parse(kind, self.get(key, default), f"{self.path}:{key}")

    def require(self, values: Mapping[str, Any]) -> None:
        """Refuse a model whose config departs from any of `values`."""
        for key, wanted in values.items():
            if (found := self.get(key, wanted)) != wanted:
                raise UserError(
                    f"{self.path} has {key}={found}. Only AudioCraft's models with "
                    f"{key}={wanted} are supported, as the released ones have."
                )


def read_export(path: Path) -> Export | None:
    """Open a file of AudioCraft's, running no code from it. None if it is some other file."""
    if path.suffix.lower() not in SUFFIXES:
        return None
    try:
        content = read_tensors(path)
    except UserError as error:
        if path.suffix.lower() != ".th":
            raise
        raise UserError(
            f"{error}\nAudioCraft's checkpoint.th holds Python objects, which are never loaded. "
            "Export it with audiocraft.utils.export, and name the folder of the result."
        ) from None
    if isinstance(name := content.get("pretrained"), str):
        return Export(path, {}, {}, name)
    if not isinstance(state := content.get("best_state"), dict):
        return None
    config = text = content.get("xp.cfg")
    config = reading.parse_yaml(text, f"The config in {path}") if isinstance(text, str) else config
    if not isinstance(config, dict):
        raise UserError(
            f"{path} has weights of AudioCraft's, but not the `xp.cfg` that gives their sizes. "
            "Export its run with audiocraft.utils.export."
        )
    state = state["model"] if isinstance(state.get("model"), dict) else state
    if not all(isinstance(k, str) and isinstance(v, Tensor) for k, v in state.items()):
        raise UserError(f"Cannot read the weights in {path}: best_state is not a flat state dict.")
    return Export(path, state, flatten(config), None)


def renamed(name: str, rules: Mapping[str, str]) -> str:
    """Apply each regular expression's replacement to a tensor's name, in turn."""
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name
