"""What a run was begun with, so that it never goes on with something else unnoticed."""

import functools
import hashlib
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..base import files, reading
from ..base.errors import UserError
from ..base.files import PACKAGE
from ..base.layout import RECORD, RECORD_VERSION
from ..base.links import PRETRAINED
from ..base.schema import flatten, parse, plain
from ..cards.card import Parent
from ..config.compose import Composed
from ..config.overrides import written
from ..config.solvers import defaults_of

logger = logging.getLogger(__name__)

# Keys whose default is not how the code behaved without them, each with the value that is.
_BEFORE = {
    "score.held_out": False,
    "final_checkpoint": "last",
    "fix_prompts": False,
    "sampler.round_levels": False,
    # These three are at those values by default, and not in recipe=compression_adversarial.
    **dict.fromkeys(["msstftd.power", "adversarial.adv_scale", "adversarial.feat_scale"], 1.0),
}


@dataclass(frozen=True, kw_only=True)
class Record:
    format_version: int = RECORD_VERSION
    config: dict[str, Any]  # by dotted key
    data: str  # its fingerprint; empty where `execute_only` has loaded one split
    parents: dict[str, Parent]
    code: tuple[str, ...]  # the fingerprint of each version that has trained it
    settings: dict[str, Any] = field(default_factory=dict)  # what makes its signature, for people
    commits: dict[str, str] = field(default_factory=dict)  # of the hub's models, by id
    # For a run that has lost its cards:
    model: dict[str, Any] = field(default_factory=dict)
    best_by: str | None = None

    def write(self, run: Path) -> None:
        files.write_json(run / RECORD, plain(self))


def read_record(run: Path) -> Record:
    data = reading.read_json(run / RECORD)
    reading.check_version(run / RECORD, data, RECORD_VERSION)
    return parse(Record, data, f"{RECORD}:")


def commits_of(record: Record) -> dict[str, str]:
    """The hub's commits that a run began with. An older record has them in its card's links."""
    links = (part for part in record.model.values() if isinstance(part, dict))
    linked = {
        link["reference"].removeprefix(PRETRAINED): link["revision"]
        for link in links
        if link.get("revision") and "reference" in link
    }
    return record.commits or linked


@functools.cache
def code_fingerprint(*plugins: Path) -> str:
    """A hash of our source and of a run's plug-ins. Grids choose runs, and are left out."""
    digest = hashlib.sha256()
    for path in sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("[!.]*.py")):
        if path.parts[0] != "grids":
            digest.update(f"{path.as_posix()}:{files.sha256(PACKAGE / path)}".encode())
    for plugin in sorted(set(plugins), key=lambda path: path.name):
        for path in files.visible_files(plugin, [".py"]) or [plugin]:
            digest.update(files.sha256(path).encode())
    return digest.hexdigest()[:12]


def changed_keys(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Describe each key whose value has changed. A key that a release has dropped is no change."""
    return [
        f"{key}: was {written(then[key])}, now {written(value)}"
        for key, value in now.items()
        if key in then and then[key] != value
    ]


def with_later_keys(then: Record, now: Record) -> Record:
    """Complete an old record with the keys that later releases have added, at their defaults.

    A new key's default is how the code behaved without it, but for `_BEFORE`. So a run goes on as
    if it had always had the key, and is stopped if its recipe has since given it another value.
    """
    defaults = flatten(defaults_of(now.config["solver"])) | _BEFORE
    later = {key: defaults.get(key, value) for key, value in now.config.items()}
    sampler = now.model.get("sampler", {}) | then.model.get("sampler", {})
    return replace(then, config=later | then.config, model=then.model | {"sampler": sampler})


def recorded_config(then: Record) -> dict[str, Any]:
    """A run's values by dotted key, with the later keys whose defaults do not describe it."""
    known = flatten(defaults_of(then.config["solver"]))
    return {key: value for key, value in _BEFORE.items() if key in known} | then.config


def as_begun(run: Composed, then: Record) -> Composed:
    """Keep a run that began before one of the keys of `_BEFORE` to how it has behaved so far.

    A run that extends it behaves so too. An override of the key is a change like any other.
    """
    cfg, values, begun = run.cfg, run.experiment_keys, recorded_config(then)
    for key, value in _BEFORE.items():
        if key in values and key not in run.overrides and begun.get(key) == value:
            cfg = _replaced(cfg, key, value)
    return replace(run, cfg=cfg)


def _replaced(section: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    value = _replaced(getattr(section, name), rest, value) if rest else value
    return replace(section, **{name: value})


def changed_inputs(then: Record, now: Record) -> list[str]:
    changes = ["the data: its content differs"] if now.data and then.data != now.data else []
    for key in sorted(then.parents.keys() & now.parents.keys()):
        old, new = then.parents[key], now.parents[key]
        if old.sha256 != new.sha256 and "." not in key:  # a grandparent counts through the parent
            changes.append(
                f"the weights of {key}={new.reference}: were step {old.step} ({old.sha256[:8]}), "
                f"now step {new.step} ({new.sha256[:8]})"
            )
    for name in sorted(then.commits.keys() & now.commits.keys()):
        if then.commits[name] != now.commits[name]:
            changes.append(
                f"the commit of {name}: now {now.commits[name][:8]}; for the first, run "
                f"`hf download {name} --revision {then.commits[name]}`"
            )
    return changes


def refuse(changes: list[str], run: Path, allowed: bool) -> None:
    if not changes:
        return
    summary = f"Since the run {run.name} began, this has changed:\n  " + "\n  ".join(changes)
    if not allowed:
        raise UserError(
            f"{summary}\nUndo the change, add allow_changes=true to go on with it, or train "
            f"afresh with `{_rerun(run)}`."
        )
    logger.warning("%s\nGoing on, as allow_changes=true.", summary)


def warn_if_code_changed(run: Path, then: Record, now: Record) -> None:
    if others := [code for code in then.code if code not in now.code]:
        logger.warning(
            "The source code has changed since the run %s was trained (%s, now %s), so its results "
            "may not be this code's. To rerun it from the start: `%s`",
            run.name,
            ", ".join(others),
            now.code[-1],
            _rerun(run),
        )


def following(then: Record, now: Record) -> Record:
    """The record of a run that goes on from `then`."""
    return replace(now, code=tuple(dict.fromkeys(then.code + now.code)))


def _rerun(run: Path) -> str:
    return f"dora run --clear -f {run.name}"
