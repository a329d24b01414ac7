"""The choices of each config group: those shipped, the user's, and installed plug-ins'."""

import functools
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ..base import files, plugins, reading
from ..base.errors import UserError, unknown
from ..base.registry import Registry
from ..base.schema import flatten, merged
from .defaults import CONFIG_DIR, shipped
from .overrides import GROUPS, written

_PACKAGE = re.compile(r"\A(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)")
_ROOT = "_global_"


def options(group: str) -> list[str]:
    names = [*_shipped_names(), *own_files()]
    return sorted(n.removeprefix(f"{group}/") for n in names if n.startswith(f"{group}/"))


@functools.cache
def _shipped_names() -> tuple[str, ...]:
    return tuple(_yaml_files(CONFIG_DIR))


def _yaml_files(folder: Path) -> dict[str, Path]:
    return {p.relative_to(folder).with_suffix("").as_posix(): p for p in files.yaml_files(folder)}


def own_files() -> dict[str, Path]:
    """The files in $STILLHOUSE_HOME/config and in installed plug-ins, by their names."""
    Registry.import_plugins()
    home, own = files.home_dir(), dict[str, Path]()
    for folder in (*plugins.installed_config_dirs(), *([home / "config"] if home else [])):
        for name, path in _yaml_files(folder).items():
            if name in _shipped_names():
                raise UserError(
                    f"{path} would be hidden by a shipped file of that name. Rename it."
                )
            if own.setdefault(name, path) != path:
                raise UserError(f"{path} would be hidden by {own[name]}. Rename it.")
    return own


def solver_file(solver: str) -> dict[str, Any]:
    """The keys in a solver's YAML file, over those of the solvers' files that it includes."""
    if (name := f"solver/{solver}") in _shipped_names():
        return shipped(name)
    if not (path := own_files().get(name)):
        return {}
    data: Any = OmegaConf.to_container(OmegaConf.create(clean_text(name, path)))
    for other in data.pop("defaults", ()):
        if isinstance(other, str) and other not in ("_self_", solver):
            data = merged(solver_file(other), data)
    return dict(data)


def clean_text(name: str, path: Path) -> str:
    """A user's file as Hydra needs it: with a `@package` line first, by default the usual one."""
    reading.parse_yaml(text := reading.read_text(path), path)
    text, group = text.lstrip().removeprefix("---\n"), name.partition("/")[0]
    if group in GROUPS and not _PACKAGE.match(text):
        return f"# @package {group if group == 'model' else _ROOT}\n{text}"
    return text


def new_groups() -> set[str]:
    groups = {name.partition("/")[0] for name in own_files() if "/" in name}
    return {group for group in groups if not (CONFIG_DIR / group).is_dir()}


def overrides_in(group: str, choice: str, sections: Container[str]) -> dict[str, str]:
    """The overrides that a choice of a new group stands for, in any section of its name."""
    if not (path := own_files().get(name := f"{group}/{choice}")):
        raise unknown(group, choice, options(group))
    values = reading.parse_yaml(text := clean_text(name, path), path) or {}
    if not isinstance(values, dict) or "defaults" in values:
        raise UserError(f"{path} must hold keys and values alone. For `defaults`, write a recipe.")
    package = found[1] if (found := _PACKAGE.match(text)) else group * (group in sections)
    prefix = "" if package in ("", _ROOT) else f"{package}."
    return {
        key: str(value) if key in GROUPS else _as_typed(value)
        for key, value in flatten(values, prefix).items()
    }


def _as_typed(value: object) -> str:
    """Write a value as an override. PyYAML leaves 1e-4 a text, which is meant as a number."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    is_number = isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+[eE][-+]?\d+", value)
    return str(value) if is_number else written(value)
