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

from ..base.errors import UserError, unknown
from ..base.links import PRETRAINED
from ..base.schema import flatten, merged, plain
from .audiocraft_hints import hint_for_choice, hint_for_key
from .config_files import clean_text, new_groups, options, overrides_in, own_files
from .defaults import CONFIG_DIR
from .overrides import GROUPS, by_key, value_of, written
from .schema import RunConfig
from .solvers import ALIASES, SOLVERS, check_config

# How a run is executed. These stay out of its signature, and may change when it resumes.
EXECUTION_KEYS = (
    *("device", "num_threads", "tf32", "compile", "activation_checkpointing", "fsdp.*"),
    *("offload.*", "parallel.*", "kernels.*"),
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

_FIRST_MODEL = "dit/tiny"  # config.yaml's, if no solver, data or recipe names another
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
    overrides = _without_new_groups(by_key(argv))
    groups = _chosen(overrides)
    default = _default_recipe(groups, overrides)
    if not (default and groups.get("model") in _PUBLISHED):  # whose recipes start from nothing
        groups = _published_recipe(groups) | groups
    groups = {**default, **groups}
    base, choices = _compose_groups(groups)
    if choices["solver"] in SOLVERS and base.get("solver") != choices["solver"]:
        raise UserError(f"solver/{choices['solver']}.yaml must say `solver: {choices['solver']}`.")
    if "dset" not in groups and choices["dset"] == RunConfig.DSET and base["solver"] in SOLVERS:
        groups["dset"] = SOLVERS[base["solver"]].schema.DSET
        base, choices = _compose_groups(groups)
    unchosen = "model" not in groups and choices["model"] == _FIRST_MODEL
    if unchosen and (model := SOLVERS.find(base["solver"]).schema.model_for(base)):
        base, choices = _compose_groups(groups := groups | {"model": model})
    delta = {group: choices[group] for group in ("solver", "dset")}
    for group in sorted(groups.keys() & {"model", "recipe"}):
        others = default | {key: name for key, name in groups.items() if key != group}
        if choices[group] != _compose_groups(others)[1][group]:
            delta[group] = choices[group]

    before = flatten(plain(check_config(base)))
    for key in overrides if SOLVERS.find(base["solver"]).schema.DOMAIN == "audio" else ():
        if key not in before and (hint := hint_for_key(key)):
            raise UserError(f"Unknown key {key!r}, which is AudioCraft's. {hint}")
    cfg = check_config(tree := overridden(base, overrides, before))
    if "optim.epochs" not in overrides and (cfg.optim.max_updates or 0) > cfg.optim.total_updates:
        # The default number of epochs must not cut short a length that the user asked for.
        cfg = check_config(merged(tree, {"optim": {"epochs": None}}))

    if cfg.pretrained and not any(getattr(cfg, key) for key in cfg.REFERENCES):
        raise UserError(
            f"model.pretrained={cfg.pretrained} would go unused, and a fresh model train. "
            f"Set continue_from={PRETRAINED}{cfg.pretrained} (in a job, model_id), or "
            "model.pretrained=null."
        )
    after = flatten(plain(cfg))
    delta |= {key: value for key, value in after.items() if value != before.get(key)}
    return Composed(cfg, overrides, delta, choices["recipe"])


def overridden(
    tree: dict[str, Any], overrides: dict[str, str], before: dict[str, Any]
) -> dict[str, Any]:
    """Apply the overrides of values to a tree. `before`, by dotted key, tells which are lists."""
    for key, text in overrides.items():
        if key not in GROUPS:
            value = value_of(key, text, isinstance(before.get(key), list) or key in _LIST_KEYS)
            tree = merged(tree, nested(key, value))
    return tree


def nested(key: str, value: Any) -> dict[str, Any]:
    """The sections that hold one dotted key: `a.b` -> `{"a": {"b": value}}`."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def _chosen(overrides: dict[str, str]) -> dict[str, str]:
    groups = {group: overrides[group].strip("'\"") for group in GROUPS if group in overrides}
    if "solver" in groups:
        groups["solver"] = ALIASES.get(groups["solver"], groups["solver"])
    for group, name in groups.items():
        if group == "solver" and name in SOLVERS and name not in options(group):
            raise UserError(
                f"solver={name}, from {SOLVERS.plugin(name)}, has no config file. Add "
                f"config/solver/{name}.yaml to $STILLHOUSE_HOME, or beside an installed plug-in."
            )
        if name not in options(group):
            if hint := hint_for_choice(group, name):
                raise UserError(f"Unknown {group} {name!r}. {hint}")
            raise unknown(group, name, options(group))
    return groups


def _without_new_groups(overrides: dict[str, str]) -> dict[str, str]:
    """Replace each choice in a user's own group by its overrides, which all others beat."""
    added: dict[str, str] = {}
    rest = dict(overrides)
    for group in filter(new_groups().__contains__, overrides):
        base = _compose_groups(_chosen(overrides))[0]
        if isinstance(base.get(group, {}), dict):  # or else it is a key of that name
            added |= overrides_in(group, rest.pop(group).strip("'\""), base)
    return added | rest


def _published_recipe(groups: dict[str, str]) -> dict[str, str]:
    """The recipe with the published settings, and any weights, of a model of a published size."""
    model = groups.get("model", "")
    name = f"{groups.get('solver', 'flow')}_{model.partition('/')[0]}"
    released = (
        model
        and name in options("recipe")
        and (model in _PUBLISHED or _compose_groups(groups)[0]["model"].get("pretrained"))
    )
    return {"recipe": name} if released else {}


def pretrained_recipe(solver: str, dset: str | None) -> str | None:
    """The recipe for a released model. A user's own `dset` takes that of its kind of data."""
    kinds = [dset]
    if f"dset/{dset}" in own_files():
        kinds.append(
            _compose_groups({"solver": solver, "dset": str(dset)})[0]["datasource"]["kind"]
        )
    names = (*(f"{solver}_{kind}_pretrained" for kind in kinds), f"{solver}_pretrained")
    return next((name for name in names if name in options("recipe")), None)


def _default_recipe(groups: dict[str, str], overrides: dict[str, str]) -> dict[str, str]:
    """The recipe for a run that starts from a released model, which needs gentler rates."""
    starts = (overrides.get(key, "") for key in ("continue_from", "teacher", "student"))
    name = pretrained_recipe(groups.get("solver", "flow"), groups.get("dset"))
    pretrained = any(text.lstrip("'\"").startswith(PRETRAINED) for text in starts)
    pretrained = pretrained or overrides.get("model.backbone", "null") != "null"
    return {"recipe": name} if pretrained and name else {}


def _compose_groups(groups: dict[str, str]) -> Tree:
    """The config before any value is overridden, and each group's choice."""
    own, faults = {}, {}
    for name, path in own_files().items():
        try:
            own[name] = clean_text(name, path)
        except UserError as fault:  # which stops only the runs that use this file
            own[name], faults[name] = "[", fault
    try:
        return _ask_hydra(tuple(groups.items()), tuple(own.items()))
    except UserError as error:
        raise next(
            (f for name, f in faults.items() if f"/{name}.yaml" in str(error)), error
        ) from None


@functools.cache
def _ask_hydra(groups: Pairs, own: Pairs) -> Tree:
    """Compose with Hydra, on clean copies of users' files: a BOM would hide `@package`."""
    outer = copy.copy(GlobalHydra.instance())  # the caller may be using Hydra too
    GlobalHydra.instance().clear()
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in own:
            path = Path(scratch, f"{name}.yaml")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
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
