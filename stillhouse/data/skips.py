"""Counting the files and rows that are left out, and naming them without a flood of lines."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..base import files

logger = logging.getLogger(__name__)

_LINES = 10  # at most so many files, or else reasons, get a line each
_NAMED = 3
_PARTICULARS = re.compile(r"'.*'|\".*\"|\d[\d.,]*")


def some_of(names: Sequence[object]) -> str:
    """The first few names, and a count of the rest."""
    rest = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(map(str, names[:_NAMED])) + rest


def reason_of(error: BaseException, path: Path | str) -> str:
    """A decoder's error as a short reason, which is never empty."""
    if isinstance(error, MemoryError):
        return "memory ran out while it was read. It will be tried again next time"
    text = str(getattr(error, "strerror", None) or getattr(error, "error_string", None) or error)
    text = " ".join(text.replace(repr(str(path)), "").split()).rstrip(".: ")
    return text or f"its decoder raised {type(error).__name__}"


def skip_line(name: object, reason: str) -> str:
    return f"Skipped {name}: {reason}."


class Skips:
    """The files and rows that were left out, each with its reason."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}

    def add(self, name: object, reason: str) -> None:
        self.reasons[str(name)] = reason

    def report(self, listing: Path | None) -> None:
        """Log a few by name, or else a count for each reason. `listing` gets a line for each."""
        lines = [skip_line(name, reason) for name, reason in self.reasons.items()]
        if listing and lines:
            text = "\n".join(lines) + "\n"
            files.write_text(listing, text.encode(errors="backslashreplace").decode())
        elif listing:
            listing.unlink(missing_ok=True)
        for line in lines if len(lines) <= _LINES else self._counts(listing):
            logger.warning("%s", line)

    def _counts(self, listing: Path | None) -> list[str]:
        groups = defaultdict(list)
        for name, reason in self.reasons.items():
            groups[_PARTICULARS.sub("", reason)].append(name)
        lines = [
            skip_line(
                f"{len(names):,}, such as {names[0]}" if len(names) > 1 else names[0],
                self.reasons[names[0]],
            )
            for names in sorted(groups.values(), key=len, reverse=True)[:_LINES]
        ]
        where = f" {listing} lists them." if listing else ""
        return [*lines, f"In all, {len(self.reasons):,} were skipped.{where}"]
