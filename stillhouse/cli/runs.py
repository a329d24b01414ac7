"""`stillhouse runs`: lists, filters and sorts runs. It imports no torch."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base import files, reading
from ..base.errors import UserError, unknown
from ..base.scores import higher_is_better
from ..launch.catalog import Entry, grid_folder, read_entry, run_folders, size_in_words, size_of

_STATES = ("finished", "running", "unfinished", "evaluated", "not begun", "unreadable")
_BY_SIZE = ("bytes", "size")
_SHOWN_SCORES = 4  # of each run, in the table


def list_runs(filters: Sequence[str], grid: str | None, sort: str | None, as_json: bool) -> None:
    entries = [read_entry(folder) for folder in (_runs_of(grid) if grid else run_folders())]
    for entry in entries:
        if entry.fault:
            print(f"Warning: {entry.fault}", file=sys.stderr)
    chosen = _filtered(entries, filters)
    sizes = {entry.folder: size_of(entry.folder) for entry in chosen}
    if sort in _BY_SIZE:
        chosen.sort(key=lambda entry: -sizes[entry.folder])
    elif sort and chosen:
        if sort not in (names := dict.fromkeys(name for e in entries for name in e.scores)):
            raise unknown("score", sort, [*names, "bytes"])
        chosen.sort(key=lambda entry: _rank(entry, sort))
    if not chosen:
        some = f"None of the {len(entries)} runs matches" if entries else "There are no runs"
        print(f"{some} in {files.outputs_dir()}.", file=sys.stderr)
    if as_json:
        rows = [_row(entry, sizes[entry.folder]) for entry in chosen]
        print("[" + ",\n ".join(json.dumps(files.finite(row)) for row in rows) + "]")
    elif chosen:
        print(_table(chosen, sizes, sort))


def _runs_of(grid: str) -> list[Path]:
    """Find a grid's runs by its links. Without those, the grid has to be composed."""
    if folders := run_folders(grid_folder(grid)):
        return [folder.resolve() for folder in folders]
    from ..launch.main import Main
    from ..launch.stages import explored
    from ..launch.sweeps import find_explorer

    herd, _ = explored(Main(), find_explorer(grid))
    return [folder for folder in run_folders() if folder.name in herd.sheeps]


def _filtered(entries: list[Entry], filters: Sequence[str]) -> list[Entry]:
    """Keep the runs that match each key. `k=a,b`, like `k=a k=b`, matches either value."""
    wanted: dict[str, list[str]] = {}
    for text in filters:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise UserError(f"{text!r} is not a filter. Write key=value, such as solver=dmd.")
        choices = [value] if value.startswith(("[", "{")) else value.split(",")
        for state in choices if key == "state" else ():
            if state not in _STATES:
                raise unknown("state", state, _STATES)
        wanted.setdefault(key, []).extend({value, *choices})
    pairs = [(entry, _values(entry)) for entry in entries] if wanted else []
    keys = dict.fromkeys(key for _, values in pairs for key in values)
    for key, texts in wanted.items():
        if pairs and key not in keys and key not in ("model", "recipe"):
            raise unknown("key", key, keys)
        accepted = [meaning for text in texts for meaning in _meanings(text)]
        matching = {id(e) for e, values in pairs if key in values and values[key] in accepted}
        entries = [entry for entry in entries if id(entry) in matching]
    return entries


def _values(entry: Entry) -> dict[str, Any]:
    return {"signature": entry.folder.name, "state": entry.state, **entry.settings, **entry.config}


def _meanings(text: str) -> list[Any]:
    """What a filter's value may stand for: `1e-3` matches 0.001, and `[1,2]` a list."""
    try:
        return [text, float(text)]
    except ValueError:
        try:
            return [text, reading.parse_yaml(text, text)]
        except UserError:
            return [text]


def _rank(entry: Entry, score: str) -> float:
    value = entry.scores.get(score)
    if value is None or math.isnan(value):
        return math.inf
    return -value if higher_is_better(score) else value


def _row(entry: Entry, nbytes: int) -> dict[str, Any]:
    return {
        "signature": entry.folder.name,
        "solver": entry.solver,
        "state": entry.state,
        "overrides": entry.settings,
        "step": entry.step,
        "scores": entry.scores,
        "evaluations": [vars(each) for each in entry.evaluations],
        "bytes": nbytes,
        "folder": str(entry.folder),
    }


def _table(entries: list[Entry], sizes: dict[Path, int], sort: str | None) -> str:
    settings = [
        [f"{key}={_written(value)}" for key, value in entry.settings.items() if key != "solver"]
        for entry in entries
    ]
    common = set(settings[0]).intersection(*settings) if len(entries) > 1 else set()
    rows = [("Signature", "Solver", "State", "Step", "Size", "Scores", "Overrides")]
    rows += [
        (
            *(entry.folder.name, entry.solver or "", entry.state, str(entry.step or "")),
            *(size_in_words(sizes[entry.folder]), _scores(entry, sort)),
            " ".join(text for text in own if text not in common),
        )
        for entry, own in zip(entries, settings, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines.append(f"\n{len(entries)} run(s), {size_in_words(sum(sizes.values()))}.")
    if common:
        lines.append(f"All have {' '.join(text for text in settings[0] if text in common)}")
    return "\n".join(lines)


def _scores(entry: Entry, sort: str | None) -> str:
    names = [n for n in dict.fromkeys((sort, entry.best_by, *entry.scores)) if n in entry.scores]
    values = ((name, entry.scores[name]) for name in names[:_SHOWN_SCORES] if name)
    return " ".join(f"{name}={math.nan if value is None else value:.4g}" for name, value in values)


def _written(value: Any) -> str:
    if isinstance(value, str) and value.isprintable() and " " not in value:
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
