"""Composes and checks a run's config, and finds what makes its signature."""

import copy
import functools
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

from ..base.errors import UserError, unknown
from ..base.files import home_dir, sha256
from ..base.schema import flatten, plain
from ..builders.defaults import CONFIG_DIR, merged
from ..builders.schema import RunConfig
from ..builders.solvers import check_config
from .overrides import GROUPS, by_key, value_of, written

# How a run is executed. These stay out of its signature, and may change when it resumes.
EXECUTION_KEYS = (
    *("device", "num_threads", "compile", "activation_checkpointing", "fsdp.*"),
    *("optim.accumulate", "optim.ema.device", "dataset.num_workers"),
    *("checkpoint.*", "logging.*", "wandb.*", "generate.*", "dataset.generate.*"),
    *("execute_only", "allow_changes"),
)
_LIST_KEYS = ("generate.prompts",)  # lists whose default is null

Groups = tuple[tuple[str, str], ...]
Tree = tuple[dict[str, Any], dict[str, str]]


def matches(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Composed:
    cfg: RunConfig
    overrides: dict[str, str]  # as the user wrote them
    delta: dict[str, Any]  # the groups, and each value that differs from the groups' own

    @property
    def experiment_keys(self) -> dict[str, Any]:
        """Every value that bears on the result."""
        values = flatten(plain(self.cfg))
        return {key: value for key, value in values.items() if not matches(key, EXECUTION_KEYS)}


def compose(argv: Sequence[str]) -> Composed:
    overrides, home = by_key(argv), home_dir()
    folders = (CONFIG_DIR, *([home / "config"] if home else []))
    groups = {group: overrides[group].strip("'\"") for group in GROUPS if group in overrides}
    for group, name in groups.items():
        _check_choice(group, name, folders)
    base, choices = _compose_groups(folders, tuple(groups.items()))
    delta = {group: choices[group] for group in ("solver", "dset")}
    if "model" in groups:
        others = tuple(item for item in groups.items() if item[0] != "model")
        if choices["model"] != _compose_groups(folders, others)[1]["model"]:
            delta["model"] = choices["model"]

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

    before, after = flatten(plain(check_config(base))), flatten(plain(cfg))
    delta |= {key: value for key, value in after.items() if value != before.get(key)}
    return Composed(cfg, overrides, delta)


def idle_keys(run: Composed) -> dict[str, str]:
    """The overrides that another setting leaves without effect, each with that setting."""
    values = flatten(plain(run.cfg))
    switches = {
        "optim.ema.": "optim.ema.use",
        "fsdp.": "fsdp.use",
        "wandb.": "logging.log_wandb",
        "dmd.gan.": "dmd.gan.weight",
    }
    idle = {}
    for key in run.overrides:
        for prefix, switch in switches.items():
            if key.startswith(prefix) and key != switch and not values[switch]:
                idle[key] = f"{switch}={written(values[switch])}"
        chosen = run.cfg.schedule.lr_scheduler
        if matches(key, ["schedule.*.*"]) and key.split(".")[1] != chosen:
            idle[key] = f"schedule.lr_scheduler={chosen or 'null'}"
    return idle


def options(group: str, folder: Path) -> list[str]:
    paths = (folder / group).rglob("*.yaml")
    return sorted(path.relative_to(folder / group).with_suffix("").as_posix() for path in paths)


def _check_choice(group: str, name: str, folders: Sequence[Path]) -> None:
    names = [option for folder in folders for option in options(group, folder)]
    if name not in names:
        raise unknown(group, name, names)


def _compose_groups(folders: tuple[Path, ...], groups: Groups) -> Tree:
    """The config before any value is overridden, and each group's choice."""
    shipped, *own = folders
    paths = sorted(path for folder in own for path in folder.rglob("*.yaml"))
    for path in paths:
        if (shipped / path.relative_to(own[0])).exists():
            raise UserError(f"{path} would be hidden by a shipped file of that name. Rename it.")
    return _ask_hydra(folders, groups, tuple((path, sha256(path)) for path in paths))


@functools.cache
def _ask_hydra(folders: tuple[Path, ...], groups: Groups, contents: object) -> Tree:
    """It is slow, so it is asked again only if `contents`, of the user's files, has changed."""
    shipped, *own = folders
    arguments = [f"{group}={written(name)}" for group, name in groups]
    arguments.append(f"hydra.searchpath={written([f'file://{f}' for f in own if f.is_dir()])}")
    outer = copy.copy(GlobalHydra.instance())  # the caller may be using Hydra too
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(shipped), version_base="1.3"):
            cfg = hydra.compose("config", arguments, return_hydra_config=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        reason = "\n".join(str(error).strip().splitlines()[:4])
        raise UserError(f"Cannot compose the config: {reason}") from None
    finally:
        GlobalHydra.set_instance(outer)
    tree: Any = OmegaConf.to_container(cfg)
    return tree, tree.pop("hydra")["runtime"]["choices"]
