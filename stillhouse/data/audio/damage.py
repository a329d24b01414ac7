"""Recognises damaged recordings, and keeps count of them for the log."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...base.errors import UserError
from ..skips import reason_of
from .files import decoded_s, probe, read_audio
from .manifest import Recording

logger = logging.getLogger(__name__)

_NAMED = 5
_LOSSY = (".mp3", ".m4a", ".aac", ".ogg", ".oga", ".opus")


def reason_for(error: Exception, recording: Recording) -> str:
    """Say why a file could not be read. An error that is no fault of the file is raised again."""
    if isinstance(error, UserError | MemoryError):
        raise error
    return reason_of(error, recording.path)


def check_end(recording: Recording, end_s: float, rounded: bool = True) -> None:
    """Raise ValueError if a recording that ends at `end_s` is shorter than its manifest says.

    Durations may be `rounded`, even to whole seconds, and those of lossy formats are estimates.
    """
    stated_s = recording.duration
    slack_s = 0.5 if rounded and stated_s == round(stated_s) else 0.1
    if (path := Path(recording.path)).suffix.lower() in _LOSSY:
        slack_s += 0.15 + 0.05 * stated_s
        if stated_s - end_s > slack_s:  # its own header, and so a seek, may be what is wrong
            with suppress(EOFError):
                if read_audio(path, stated_s - slack_s, 0.1)[0].numel():
                    return
            end_s = decoded_s(path)
    if stated_s - end_s > slack_s or end_s <= stated_s / 2:
        raise ValueError(f"it ends before the {stated_s:g} s that its manifest states")


def damage_of(recording: Recording, scanned: int) -> str | None:
    """Check a file against its manifest, and `scanned` samples for NaN. None if it is sound."""
    try:
        found = probe(Path(recording.path), scanned)
        check_end(recording, found.duration, rounded=found.claimed <= found.duration)
    except Exception as error:  # each decoder has kinds of its own
        return reason_for(error, recording)
    return None


def are_many(bad: int, total: int) -> bool:
    """Whether to stop: for over half of the recordings, or over a tenth if that is over three."""
    return bad > max(min(total / 2, max(total / 10, 3)), 1)


class DamageLog:
    """Logs the first few damaged recordings by name, and then a count whenever it has doubled."""

    def __init__(self, outcome: str) -> None:
        self.outcome, self.reasons, self._told = outcome, dict[str, str](), 0

    def add(self, reasons: Mapping[str, str]) -> None:
        for path, reason in reasons.items():
            if path not in self.reasons and len(self.reasons) < _NAMED:
                logger.warning("Cannot read %s: %s.", path, reason)
            self.reasons.setdefault(path, reason)
        count = len(self.reasons)
        if count > self._told and (count <= _NAMED or count >= 2 * self._told):
            logger.warning("So far, %d %s.", count, self.outcome)
            self._told = count
