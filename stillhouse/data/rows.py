"""The rows of a user's table, with their columns' names and their texts in one spelling."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base.errors import UserError

Row = tuple[str, dict[str, Any]]  # where it is, for messages, and its cells

_TOTAL = re.compile(r"(grand |sub)?totals?\b[:\s]*(\(?[\d.,]+( \w+)?\)?)?", re.IGNORECASE)
_AMOUNT = re.compile(r"[\d.,:%\s]*(\d ?\w+)?|=.*")


class OtherTable(UserError):
    """Raised for a table that lacks the wanted columns, and so may be about something else."""

    def __init__(self, table: Path, lack: str) -> None:
        super().__init__(f"{table} {lack}.")
        self.lack = lack


def columns_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for _, row in rows for name in row))


def column_name(text: object) -> str:
    return re.sub(r"[\s-]+", "_", str(text).strip().lower())


def chosen_column(table: Path, columns: Sequence[str], name: str) -> str:
    """The column that a user has named, or has given by its number from 1."""
    if (name := column_name(name)) in columns:
        return name
    if name.isdecimal() and 1 <= int(name) <= len(columns):
        return columns[int(name) - 1]
    raise OtherTable(table, f"has no column {name}. It has: {', '.join(columns)}")


def is_total(row: dict[str, Any]) -> bool:
    """Whether a row is a spreadsheet's total: that word, and otherwise only amounts."""
    first, *rest = [text for cell in row.values() if (text := str(cell or "").strip())] or [""]
    return bool(_TOTAL.fullmatch(first)) and all(map(_AMOUNT.fullmatch, rest))


def tidy(text: str) -> str:
    """Put a text on one line, and normalise how its accents are stored."""
    text = re.sub("[\ud800-\udfff]", "\ufffd", text.replace("\ufeff", ""))  # as of a halved emoji
    return unicodedata.normalize("NFC", " ".join(text.split()))


def positive_number(text: str, name: str, where: str) -> float:
    try:
        if 0 < (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise UserError(f"{where}: {name} must be a number above 0, such as 1.5, not {text!r:.60}.")
