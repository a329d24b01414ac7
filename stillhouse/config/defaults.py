"""Completes a partial config from the shipped YAML, the one place where defaults are written."""

import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..base.errors import UserError
from ..base.schema import merged, parse

T = TypeVar("T")
Node = DictConfig | Mapping[str, Any]

CONFIG_DIR = Path(__file__).parent


def as_dict(node: Node) -> dict[str, Any]:
    with suppress(TypeError):  # OmegaConf is slow, and most trees have nothing for it to resolve
        if type(node) is dict and "${" not in (text := json.dumps(node)) and "???" not in text:
            return dict(json.loads(text))
    try:
        node = node if isinstance(node, DictConfig) else DictConfig(dict(node))
        data: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Bad value for {error.full_key}: {str(error).splitlines()[0]}") from None
    return dict(data)


@functools.cache
def shipped(name: str) -> dict[str, Any]:
    """The keys of one YAML file under `config/`, over those of the siblings that it includes."""
    data: Any = OmegaConf.to_container(OmegaConf.load(CONFIG_DIR / f"{name}.yaml"))
    for sibling in data.pop("defaults", ()):
        if isinstance(sibling, str) and sibling != "_self_":
            data = merged(shipped(str(Path(name).with_name(sibling))), data)
    return dict(data)


def section(schema: type[T], node: Node | T, key: str, file: str = "config") -> T:
    """Complete `node` from the section `key` of a shipped YAML file, and check it."""
    if isinstance(node, schema):
        return node
    assert isinstance(node, Mapping), f"{key} must be a mapping"
    defaults = functools.reduce(dict.__getitem__, key.split("."), shipped(file))
    return parse(schema, merged(defaults, as_dict(node)), f"{key}.")
