"""The progress of a command that works through many things."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LINE_EVERY_S = 5


@contextmanager
def showing_progress(doing: str, things: str) -> Iterator[Callable[[int, int], None]]:
    """Show progress: a bar on a terminal, and otherwise a line now and then."""
    last_line = 0.0

    def line(done: int, total: int) -> None:
        nonlocal last_line
        if done == total or time.monotonic() > last_line + _LINE_EVERY_S:
            logger.info("%d/%d %s", done, total, things)
            last_line = time.monotonic()

    if not sys.stderr.isatty():
        yield line
        return
    with bars.Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(doing)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def tracked(items: Sequence[T], doing: str, things: str) -> Iterator[T]:
    """Iterate, and show the progress."""
    with showing_progress(doing, things) as progress:
        for done, item in enumerate(items, start=1):
            yield item
            progress(done, len(items))
