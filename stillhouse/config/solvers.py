"""The registry of solvers, and checking a whole config against its solver's schema."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from ..base.errors import UserError
from ..base.registry import Registry
from ..base.schema import merged, parse
from ..models.family import FAMILIES
from .config_files import solver_file
from .data_kinds import DATA_KINDS
from .defaults import Node, as_dict, shipped
from .schema import AUTO, RunConfig

Build = TypeVar("Build", bound=Callable[[Any, Any], Any])


@dataclass(frozen=True)
class Method:
    schema: type[RunConfig]
    build: Callable[[Any, Any], Any]  # from the config and a build context, to a training setup


SOLVERS: Registry[Method] = Registry("solver", "builders/**/[!_]*.py")
ALIASES = {"lm": "musicgen", "sound_lm": "audiogen"}


def register_solver(name: str, schema: type[RunConfig]) -> Callable[[Build], Build]:
    """Decorate `build(cfg, ctx)` to offer `solver=NAME`, whose config has the type `schema`."""

    def register(build: Build) -> Build:
        SOLVERS.register(name, Method(schema, build), build)
        return build

    return register


def check_config(cfg: Node) -> RunConfig:
    """Check a whole config, and return it typed. Keys that it lacks take their defaults."""
    data = as_dict(cfg)
    name = data["solver"] = ALIASES.get(str(data.get("solver")), data.get("solver"))
    schema = SOLVERS.find(name).schema
    defaults = defaults_of(str(name))
    _check_data_kind(str(name), data)
    for key in sorted(data.keys() - defaults.keys() - {"model"}):
        if owners := [other for other in SOLVERS if key in defaults_of(other)]:
            raise UserError(
                f"The key {key!r} does not apply to solver={name}. Did you mean solver={owners[0]}?"
            )
    model = schema.model_for(data) or schema.MODEL
    if model and "family" not in (data.get("model") or {}):
        preset = shipped(f"model/{model}")
        defaults = merged(defaults, preset if "model" in preset else {"model": preset})
    data = merged(defaults, data)
    return parse(
        _with_sections(cast(Any, schema.for_data(data)), **schema.section_types(data)), data
    )


def _check_data_kind(name: str, data: dict[str, Any]) -> None:
    """Refuse data that is for other solvers, before its own keys are taken for mistakes."""
    kind = source.get("kind") if isinstance(source := data.get("datasource"), dict) else None
    own = (schema := SOLVERS[name].schema).data_kinds()
    if not isinstance(kind, str) or kind in own or not own:
        return
    if readers := [other for other in SOLVERS if kind in SOLVERS[other].schema.data_kinds()]:
        raise UserError(
            f"solver={name} cannot read datasource.kind={kind}, which is for "
            f"solver={', '.join(readers)}.\nIt reads these kinds of dset: {', '.join(own)}. "
            f"For your own files, use {schema.OWN_DATA}."
        )


@functools.cache
def _with_sections(schema: type[RunConfig], **types: type) -> type[RunConfig]:
    """Extend a schema with the keys of the chosen model family and kind of data."""
    if not types:
        return schema
    return make_dataclass(schema.__name__, types.items(), bases=(schema,), frozen=True)


def defaults_of(solver: str) -> dict[str, Any]:
    """A solver's keys and their values, before any model, data set or recipe changes them."""
    common = merged(shipped("config"), shipped(f"domain/{SOLVERS[solver].schema.DOMAIN}"))
    return merged(common, solver_file(solver))


def auto_parents(cfg: RunConfig) -> dict[str, str]:
    """The solver behind each reference that is still `auto`."""
    brought = cfg.brought()
    return {k: s for k, s in cfg.PARENTS.items() if getattr(cfg, k) == AUTO and k not in brought}


def plugins_of(cfg: Any, family: str) -> dict[str, Path]:
    """The plug-ins behind a run's solver, its data, and the `family` of its trained model."""
    paths = {
        "solver": SOLVERS.plugin(cfg.solver),
        "family": FAMILIES.plugin(family),
        "data": DATA_KINDS.plugin(cfg.datasource.kind),
    }
    return {part: path for part, path in paths.items() if path}
