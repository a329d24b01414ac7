"""What a person sees: log lines, a progress bar on a terminal, and the table of scores."""

import logging
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich import progress as bars
from rich.console import Console

logger = logging.getLogger(__name__)

_LATEST = "loss {loss:.4f} | {samples_per_s:.1f} samples/s | peak memory {peak_memory_gb:.2f} GB | "


class _Plain(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("[%(asctime)s] %(message)s", "%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:
        record.message = re.sub(r"\033\[\d+m", "", record.message)  # Flashy's bold
        if record.levelno >= logging.WARNING:
            record.message = f"{record.levelname}: {record.message}"
        return super().formatMessage(record)


class _Stderr(logging.Handler):
    """Logs to the current `sys.stderr`, which a progress bar replaces."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


@contextmanager
def logging_to(path: Path | None, level: int = logging.INFO) -> Iterator[None]:
    """Copy our and Flashy's log to a file, or to stderr for None."""
    logging.raiseExceptions = False  # a full disk is reported once, by whatever needs the space
    handler = logging.FileHandler(path, encoding="utf-8") if path else _Stderr()
    handler.setFormatter(_Plain())
    handler.setLevel(level)
    sources = [logging.getLogger(name) for name in ("stillhouse", "flashy")]
    for source in sources:
        source.setLevel(logging.INFO)
        source.addHandler(handler)
    try:
        yield
    finally:
        for source in sources:
            source.removeHandler(handler)


class Progress:
    """Shows progress: a bar on a terminal, otherwise a plain line for each logged update."""

    def __init__(self, name: str, step: int, total: int, show: bool) -> None:
        self.name, self.total = name, total
        self._began = (step, time.monotonic())
        self._bar = bars.Progress(
            bars.TextColumn(name, markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
            disable=not (show and sys.stderr.isatty()),
        )
        self._task = self._bar.add_task("", total=total, completed=step)
        self._loss = ""

    def __enter__(self) -> "Progress":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, step: int, metrics: Mapping[str, float] | None) -> None:
        if metrics:
            self._loss = _LATEST.format_map(metrics)
        if not self._bar.disable:
            self._bar.update(self._task, completed=step, description=self._loss + self._left(step))
        elif metrics:
            logger.info(
                "%s %d/%d | %s%s", self.name, step, self.total, self._loss, self._left(step)
            )

    def _left(self, step: int) -> str:
        first, began = self._began
        each_s = (time.monotonic() - began) / (step - first)  # validation included
        left = timedelta(seconds=round(each_s * (self.total - step)))
        return f"{1 / each_s:.3g} updates/s | {left} left"


def score_rows(
    scores: Mapping[str, float | None], trained_role: str
) -> tuple[list[str], dict[str, dict[str, float | None]]]:
    """The score table's columns, and a row for each baseline and then the trained model."""
    rows: dict[str, dict[str, float | None]] = {}
    for key, value in scores.items():
        row, _, column = key.rpartition("/")
        if column != "duration":
            rows.setdefault(row or trained_role, {})[column] = value
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    return columns, {
        name: rows[name] for name in sorted(rows, key=lambda name: name == trained_role)
    }


def score_table(scores: Mapping[str, float | None], trained_role: str) -> str:
    columns, rows = score_rows(scores, trained_role)
    lines = [["", *columns]]
    for name, row in rows.items():
        texts = {key: "nan" if value is None else f"{value:.3f}" for key, value in row.items()}
        lines.append([name, *(texts.get(column, "") for column in columns)])
    first, *widths = (max(map(len, cells)) for cells in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
