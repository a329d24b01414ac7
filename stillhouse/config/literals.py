"""Keeps users' prompts and paths as text where OmegaConf would read `${...}` or `???` in them."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from os import PathLike, fspath
from typing import Any

from .overrides import GROUPS, TEXT_PATTERNS, by_key, value_of, written

_PROMPTS = ("generate.prompts", "negative_prompt")
_PATHS = (*TEXT_PATTERNS, "datasource.*", "cache.path", "model.backbone")
_MISSING = "???"  # OmegaConf has no escape for it, but takes it as text if it comes of joining
_NOTHING = "${oc.select:_,''}"


def literal(value: Any) -> Any:
    """Escape every text in `value`, so that OmegaConf resolves it to what it was."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    if not isinstance(value, str | PathLike):
        return value
    text = fspath(value)
    return text + _NOTHING if text == _MISSING else re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def literal_overrides(argv: Sequence[str]) -> list[str]:
    """Escape the prompts and paths in overrides that were given to the `stillhouse` command."""
    overrides = by_key(argv)
    for key, text in overrides.items():
        if key not in GROUPS and ("${" in text or _MISSING in text):
            is_list = key == "generate.prompts"
            value = value_of(key, text, is_list)
            value = [value] if is_list and isinstance(value, str) else value
            if (escaped := _escaped(key, value)) != value:
                overrides[key] = written(escaped)
    return [f"{key}={text}" for key, text in overrides.items()]


def literal_setting(key: str, value: Any) -> Any:
    """Escape a grid's value if it is a prompt or a `Path`. Other texts may interpolate."""
    return literal(value) if key in _PROMPTS or isinstance(value, PathLike) else value


def _escaped(key: str, value: Any) -> Any:
    """Escape a value if it is a prompt or a path. A path may still be built on another's key."""
    if isinstance(value, dict):
        return {name: _escaped(f"{key}.{name}", item) for name, item in value.items()}
    if key in _PROMPTS:
        return literal(value)
    named = re.fullmatch(r"[^$\\]*\$\{([\w.]+)\}[^$\\]*", str(value))
    return literal(value) if _is_path(key) and not (named and _is_path(named[1])) else value


def _is_path(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in _PATHS)
