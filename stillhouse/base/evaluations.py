"""A run's `scores.jsonl`: one row for each evaluation after training."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from . import files, reading
from .layout import SCORES
from .schema import parse, plain

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    format_version: int = FORMAT_VERSION
    step: int  # of the checkpoint that was scored
    overrides: tuple[str, ...]  # how its settings differed from the run's
    time: str  # ISO 8601
    scores: dict[str, float | None]  # a baseline's are `baseline/score`

    def append_to(self, run: Path) -> None:
        row = json.dumps(files.finite(plain(self)), ensure_ascii=False)
        with (run / SCORES).open("a", encoding="utf-8") as file:
            file.write(f"{row}\n")
            file.flush()
            os.fsync(file.fileno())


def read_evaluations(run: Path) -> list[Evaluation]:
    """Read a run's evaluations, the oldest first."""
    if not (run / SCORES).is_file():
        return []
    found = []
    for where, line in reading.filled_lines(run / SCORES):
        reading.check_version(run / SCORES, row := reading.parse_json(line, where), FORMAT_VERSION)
        found.append(parse(Evaluation, row, f"{where}: "))
    return found
