"""The choices of each config group: those shipped, and the user's in $STILLHOUSE_HOME/config."""

import functools
import re
from collections.abc import Container
from pathlib import Path

from ..base import files, reading
from ..base.errors import UserError, unknown
from ..base.schema import flatten
from .defaults import CONFIG_DIR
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
    home = files.home_dir()
    own = _yaml_files(home / "config") if home else {}
    for name, path in own.items():
        if (CONFIG_DIR / f"{name}.yaml").exists():
            raise UserError(f"{path} would be hidden by a shipped file of that name. Rename it.")
    return own


def clean_text(name: str, path: Path) -> str:
    """As Hydra needs it, with its `@package` line first. One that is left out is the usual one."""
    reading.parse_yaml(text := reading.read_text(path), path)
    text, group = text.lstrip().removeprefix("---\n"), name.partition("/")[0]
    if group in GROUPS and not _PACKAGE.match(text):
        return f"# @package {group if group == 'model' else _ROOT}\n{text}"
    return text


def new_groups() -> set[str]:
    groups = {name.partition("/")[0] for name in own_files() if "/" in name}
    return {group for group in groups if not (CONFIG_DIR / group).exists()}


def overrides_in(group: str, choice: str, sections: Container[str]) -> dict[str, str]:
    """What a choice of a new group sets: in the section of the group's name, if there is one."""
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
    """PyYAML leaves 1e-4 a text, which Hydra would read as a number."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    is_number = isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+[eE][-+]?\d+", value)
    return str(value) if is_number else written(value)
