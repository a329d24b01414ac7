"""The registry of solvers, and checking a whole config against its solver's schema."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..base.errors import UserError
from ..base.registry import Registry
from ..base.schema import merged, parse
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
    for key in sorted(data.keys() - defaults.keys() - {"model"}):
        if owners := [other for other in SOLVERS if key in defaults_of(other)]:
            raise UserError(
                f"The key {key!r} does not apply to solver={name}. Did you mean solver={owners[0]}?"
            )
    if (model := schema.MODEL) and "family" not in (data.get("model") or {}):
        preset = shipped(f"model/{model}")
        defaults = merged(defaults, preset if "model" in preset else {"model": preset})
    return parse(schema, merged(defaults, data))


def defaults_of(solver: str) -> dict[str, Any]:
    """A solver's keys and their values, before any model, data set or recipe changes them."""
    common = merged(shipped("config"), shipped(f"domain/{SOLVERS[solver].schema.DOMAIN}"))
    return merged(common, shipped(f"solver/{solver}"))


def auto_parents(cfg: RunConfig) -> dict[str, str]:
    """The solver behind each reference that is still `auto`."""
    brought = cfg.brought()
    return {k: s for k, s in cfg.PARENTS.items() if getattr(cfg, k) == AUTO and k not in brought}
