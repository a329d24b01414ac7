"""Composes and checks a run's config, and finds what makes its signature."""

import copy
import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..base import files, reading
from ..base.errors import UserError, unknown
from ..base.links import PRETRAINED
from ..base.schema import flatten, merged, plain
from .defaults import CONFIG_DIR
from .overrides import GROUPS, by_key, value_of, written
from .schema import RunConfig
from .solvers import ALIASES, SOLVERS, check_config

# How a run is executed. These stay out of its signature, and may change when it resumes.
EXECUTION_KEYS = (
    *("device", "num_threads", "tf32", "compile", "activation_checkpointing", "fsdp.*"),
    *("optim.accumulate", "optim.ema.device", "dataset*.num_workers", "cache.path"),
    *("checkpoint.*", "logging.*", "wandb.*", "profiler.*", "generate.*", "dataset.generate.*"),
    *("execute_only", "allow_changes", "score_start", "evaluate.metrics.*", "metrics.*"),
)
# Lists whose default is null.
_LIST_KEYS = (
    "generate.prompts",
    "dataset.latent_size",
    "lora.target_modules",
    "lora.roles",
    "codebook_weights",
    "msstftd.hop_lengths",
    "msstftd.win_lengths",
)

# Sizes that name no weights.
_PUBLISHED = (
    "seanet/16khz",
    "seanet/24khz",
    "seanet/32khz",
    "unet/base",
    "lm/small",
    "lm/medium",
    "lm/large",
    "qwen3/0.6b",
)

Pairs = tuple[tuple[str, str], ...]
Tree = tuple[dict[str, Any], dict[str, str]]


def matches(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Composed:
    cfg: RunConfig
    overrides: dict[str, str]  # as the user wrote them
    delta: dict[str, Any]  # the groups, and each value that differs from the groups' own
    recipe: str | None

    @property
    def experiment_keys(self) -> dict[str, Any]:
        """Every value that bears on the result."""
        values = flatten(plain(self.cfg))
        return {key: value for key, value in values.items() if not matches(key, EXECUTION_KEYS)}


def compose(argv: Sequence[str]) -> Composed:
    overrides = by_key(argv)
    groups = {group: overrides[group].strip("'\"") for group in GROUPS if group in overrides}
    if "solver" in groups:
        groups["solver"] = ALIASES.get(groups["solver"], groups["solver"])
    for group, name in groups.items():
        if name not in options(group):
            raise unknown(group, name, options(group))
    default = _default_recipe(groups, overrides)
    if not (default and groups.get("model") in _PUBLISHED):  # whose recipes start from nothing
        groups = _published_recipe(groups) | groups
    groups = {**default, **groups}
    base, choices = _compose_groups(groups)
    if "dset" not in groups and choices["dset"] == RunConfig.DSET and base["solver"] in SOLVERS:
        groups["dset"] = SOLVERS[base["solver"]][0].DSET
        base, choices = _compose_groups(groups)
    delta = {group: choices[group] for group in ("solver", "dset")}
    for group in sorted(groups.keys() & {"model", "recipe"}):
        others = default | {key: name for key, name in groups.items() if key != group}
        if choices[group] != _compose_groups(others)[1][group]:
            delta[group] = choices[group]

    tree, defaults = base, flatten(base)
    for key, text in overrides.items():
        if key not in GROUPS:
            value = value_of(key, text, isinstance(defaults.get(key), list) or key in _LIST_KEYS)
            for part in reversed(key.split(".")):
                value = {part: value}
            tree = merged(tree, value)
    cfg = check_config(tree)
    if "optim.epochs" not in overrides and (cfg.optim.max_updates or 0) > cfg.optim.total_updates:
        # The default number of epochs must not cut short a length that the user asked for.
        cfg = check_config(merged(tree, {"optim": {"epochs": None}}))

    if cfg.pretrained and not any(getattr(cfg, key) for key in cfg.REFERENCES):
        raise UserError(
            f"model.pretrained={cfg.pretrained} would go unused, and a fresh model train. "
            f"Set continue_from={PRETRAINED}{cfg.pretrained} (in a job, model_id), or "
            "model.pretrained=null."
        )
    before, after = flatten(plain(check_config(base))), flatten(plain(cfg))
    delta |= {key: value for key, value in after.items() if value != before.get(key)}
    return Composed(cfg, overrides, delta, choices["recipe"])


def _published_recipe(groups: dict[str, str]) -> dict[str, str]:
    """A model of a published size comes with its published settings, and any released weights."""
    model = groups.get("model", "")
    name = f"{groups.get('solver', 'flow')}_{model.partition('/')[0]}"
    released = (
        model
        and name in options("recipe")
        and (model in _PUBLISHED or _compose_groups(groups)[0]["model"].get("pretrained"))
    )
    return {"recipe": name} if released else {}


def pretrained_recipe(solver: str, dset: str | None) -> str | None:
    names = (f"{solver}_{dset}_pretrained", f"{solver}_pretrained")
    return next((name for name in names if name in options("recipe")), None)


def _default_recipe(groups: dict[str, str], overrides: dict[str, str]) -> dict[str, str]:
    """Rates that suit a fresh model would wreck a released one."""
    starts = (overrides.get(key, "") for key in ("continue_from", "teacher", "student"))
    name = pretrained_recipe(groups.get("solver", "flow"), groups.get("dset"))
    pretrained = any(text.lstrip("'\"").startswith(PRETRAINED) for text in starts)
    pretrained = pretrained or overrides.get("model.backbone", "null") != "null"
    return {"recipe": name} if pretrained and name else {}


def options(group: str) -> list[str]:
    """A group's choices, shipped and the user's."""
    names = [*_shipped_names(), *_own_files()]
    return sorted(n.removeprefix(f"{group}/") for n in names if n.startswith(f"{group}/"))


@functools.cache
def _shipped_names() -> tuple[str, ...]:
    return tuple(_yaml_files(CONFIG_DIR))


def _yaml_files(folder: Path) -> dict[str, Path]:
    return {p.relative_to(folder).with_suffix("").as_posix(): p for p in files.yaml_files(folder)}


def _own_files() -> dict[str, Path]:
    home = files.home_dir()
    own = _yaml_files(home / "config") if home else {}
    for name, path in own.items():
        if (CONFIG_DIR / f"{name}.yaml").exists():
            raise UserError(f"{path} would be hidden by a shipped file of that name. Rename it.")
    return own


def _compose_groups(groups: dict[str, str]) -> Tree:
    """The config before any value is overridden, and each group's choice."""
    own = tuple((name, reading.read_text(path)) for name, path in _own_files().items())
    return _ask_hydra(tuple(groups.items()), own)


@functools.cache
def _ask_hydra(groups: Pairs, own: Pairs) -> Tree:
    """Hydra reads clean copies of the user's files: a BOM would hide their `@package` line."""
    outer = copy.copy(GlobalHydra.instance())  # the caller may be using Hydra too
    GlobalHydra.instance().clear()
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in own:
            reading.parse_yaml(text, f"$STILLHOUSE_HOME/config/{name}.yaml")
            path = Path(scratch, f"{name}.yaml")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.lstrip().removeprefix("---\n"), "utf-8")
        arguments = [f"{group}={written(name)}" for group, name in groups]
        arguments.append(f"hydra.searchpath={written([f'file://{scratch}'])}")
        try:
            with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
                cfg = hydra.compose("config", arguments, return_hydra_config=True)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            lines = str(error).replace(scratch, "$STILLHOUSE_HOME/config").strip().splitlines()
            raise UserError("Cannot compose the config: " + "\n".join(lines[:4])) from None
        finally:
            GlobalHydra.set_instance(outer)
    tree: Any = OmegaConf.to_container(cfg)
    return tree, tree.pop("hydra")["runtime"]["choices"]
