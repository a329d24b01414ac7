"""`--part I/N`, by which several jobs share out one command's work."""

import re

from ..base.errors import UserError


def parse_part(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", (text or "0/1").strip())
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--part {text} must be I/N, with I from 0 to N - 1.")
    return int(match[1]), int(match[2])
