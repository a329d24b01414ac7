"""Reading Dora's history: one entry for each epoch, holding each stage's metrics."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base import reading
from ..base.errors import UserError
from ..base.layout import HISTORY

Entry = dict[str, dict[str, Any]]
History = list[Entry]


def read_history(run: Path) -> History:
    """Read a run's history; empty if lost. A checkpoint has a copy of all but its own epoch."""
    try:
        return list(reading.read_json(run / HISTORY))
    except UserError:
        return []


def step_of(entry: Entry) -> int:
    return int(entry["train"]["step"])


def entry_at(history: History, step: int) -> Entry:
    return next((entry for entry in history if step_of(entry) == step), {})


def best_step(history: History, score: str | None, steps: Sequence[int]) -> int:
    """The step among `steps` with the lowest validation score, or the last if none has one."""
    scored = {step_of(entry): entry["valid"].get(score or "") for entry in history}
    known = {
        s: value for s in steps if (value := scored.get(s)) is not None and math.isfinite(value)
    }
    return min(known, key=known.__getitem__, default=steps[-1])
