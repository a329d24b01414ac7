"""A run's `scores.jsonl`: one row for each evaluation after training."""

import fcntl
import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from . import files, reading
from .layout import SCORES
from .schema import parse, plain

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    format_version: int = FORMAT_VERSION
    step: int  # of the checkpoint that was scored
    overrides: tuple[str, ...]  # how its settings differed from the run's
    time: str  # ISO 8601
    scores: dict[str, float | None]  # a baseline's are `baseline/score`

    def as_json(self) -> str:
        """One line of strict JSON in ASCII, with null for a score that is not finite."""
        return json.dumps(files.finite(plain(self)))

    def append_to(self, run: Path) -> None:
        """Add a row to a run's file, in place of any last row that a crash has cut short."""
        with (path := run / SCORES).open("a+b") as file:
            with suppress(OSError):  # some file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            text, cut = _whole_rows(stored := file.read(), path)
            if cut:
                logger.warning("Dropped the last row of %s, which was cut short.", path)
            rows = text.encode()  # which differ from the stored ones after some editors
            kept = len(rows) if stored.startswith(rows) else 0
            if kept < len(stored):
                file.truncate(kept)
            file.write(rows[kept:] + f"{self.as_json()}\n".encode())
            file.flush()
            os.fsync(file.fileno())


def read_evaluations(run: Path) -> list[Evaluation]:
    """Read a run's evaluations, the oldest first. A last row that is cut short does not count."""
    if not (path := run / SCORES).is_file():
        return []
    text, _ = _whole_rows(reading.read_bytes(path, reading.LIST_BYTES), path)
    found = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line := line.strip().lstrip("\ufeff"):  # joined files keep their marks
            where = f"{path}, line {number}"
            reading.check_version(path, row := reading.parse_json(line, where), FORMAT_VERSION)
            found.append(parse(Evaluation, row, f"{where}: "))
    return found


def _whole_rows(data: bytes, path: Path) -> tuple[str, bool]:
    """The text of a file's whole rows, each with its newline, and whether a part of one follows."""
    whole, newline, rest = reading.decoded(data, path).rpartition("\n")
    try:
        json.loads(rest)  # an editor may save a whole row with no newline
    except (ValueError, RecursionError):
        return whole + newline, bool(rest.strip())
    return f"{whole}{newline}{rest}\n", False
