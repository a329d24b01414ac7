"""The runs in Dora's folder, read quickly and without torch."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..base import files, reading
from ..base.errors import UserError
from ..base.evaluations import Evaluation, read_evaluations
from ..base.layout import ARGUMENTS, CARD, DONE, METRICS, RECORD, RECORD_VERSION, saved_steps
from .lock import RunLock

# Parsing a whole card, with its types, would take longer than all else that is read of a run.
_CARD_SECTIONS = re.compile(r"^(?:step|scores):.*(?:\n(?:[ \t#].*|$))*", re.MULTILINE)
BaseLoader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass
class Entry:
    """What a run's folder says of it."""

    folder: Path
    state: str  # finished, running, unfinished, evaluated, not begun or unreadable
    settings: dict[str, Any] = field(default_factory=dict)  # the groups, and what differs from them
    config: dict[str, Any] = field(default_factory=dict)  # by dotted key
    parents: list[str] = field(default_factory=list)  # references
    best_by: str | None = None
    step: int | None = None  # of the best checkpoint
    scores: dict[str, float | None] = field(default_factory=dict)  # its own, not its baselines'
    evaluations: list[Evaluation] = field(default_factory=list)
    fault: str = ""  # why it is unreadable

    @property
    def solver(self) -> str | None:
        return self.config.get("solver") or self.settings.get("solver")


def run_folders(parent: Path | None = None) -> list[Path]:
    """List the runs in `parent`, by default all of Dora's, the most recently changed last."""
    parent = parent or files.outputs_dir() / "xps"
    with suppress(FileNotFoundError), os.scandir(parent) as entries:
        found = [(e.stat().st_mtime, e.name) for e in entries if e.is_dir() and e.name[0] != "."]
        return [parent / name for _, name in sorted(found)]
    return []


def grid_folder(name: str) -> Path:
    """The folder where Dora keeps a link to each run of a grid."""
    return files.outputs_dir() / "grids" / name


def read_entry(folder: Path) -> Entry:
    """Read a run. One damaged run must not hide the others, so its fault is no error."""
    begun = (folder / RECORD).exists()
    if (folder / DONE).exists():
        entry = Entry(folder, "finished")
    elif RunLock(folder).is_held():
        entry = Entry(folder, "running")
    else:
        entry = Entry(folder, "unfinished" if begun else "not begun")
    try:
        if begun:
            _read_record(entry)
            _read_scores(entry)
        elif (folder / ARGUMENTS).exists():
            pairs = (text.partition("=") for text in reading.read_json(folder / ARGUMENTS))
            entry.settings = {key: value for key, _, value in pairs}
            entry.parents = [value.strip("'\"") for value in entry.settings.values()]
    except (OSError, ValueError, yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        reason = " ".join(str(error).split())
        entry.fault = reason if isinstance(error, UserError) else f"Cannot read {folder}: {reason}"
        entry.state = entry.state if entry.config else "unreadable"
    return entry


def _read_record(entry: Entry) -> None:
    record = json.loads((entry.folder / RECORD).read_bytes())
    reading.check_version(entry.folder / RECORD, record, RECORD_VERSION)
    entry.config, entry.settings = dict(record["config"]), dict(record.get("settings", {}))
    entry.best_by = record.get("best_by")
    entry.parents = [pin["reference"] for key, pin in record["parents"].items() if "." not in key]
    if (source := entry.config.get("resume_from")) and not saved_steps(entry.folder):
        entry.parents.append(source)  # until it has copied the state


def _read_scores(entry: Entry) -> None:
    """Take the card's scores, and those that only a later evaluation of the same weights has."""
    card: dict[str, Any] = {}
    with suppress(FileNotFoundError):
        text = reading.decoded((path := entry.folder / CARD).read_bytes(), path)
        sections = "\n".join(_CARD_SECTIONS.findall(text))
        card = yaml.load(sections, Loader=BaseLoader) or {}  # which builds only texts
    stages = card.get("scores") or {}
    entry.step = int(card["step"]) if "step" in card else None
    entry.evaluations = read_evaluations(entry.folder)
    idle = entry.state == "unfinished" and entry.step is None
    if idle and entry.evaluations and not (entry.folder / METRICS).exists():
        entry.state, entry.step = "evaluated", 0  # `execute_only=evaluate` scored where it starts
    later = [each.scores for each in entry.evaluations if each.step == entry.step]
    for scores in (stages.get("evaluate") or stages.get("valid") or {}, *reversed(later)):
        for name in scores:
            if "/" not in name:
                entry.scores.setdefault(name, _number(scores[name]))


def _number(value: str | float | None) -> float | None:
    try:
        return None if value is None else float(value)
    except ValueError:  # YAML's null, .nan or .inf
        return None


def size_of(folder: str | Path) -> int:
    """Count the bytes of a folder's files. Links are not followed, and files may go meanwhile."""
    total = 0
    with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                total += size_of(entry.path)
            else:
                try:  # noqa: SIM105 (`suppress` would take as long as the call)
                    total += entry.stat(follow_symlinks=False).st_size
                except FileNotFoundError:
                    pass
    return total


def size_in_words(nbytes: int) -> str:
    units = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"))
    scale, unit = next((pair for pair in units if nbytes >= pair[0]), (1e3, "kB"))
    return f"{nbytes / scale:.1f} {unit}"
