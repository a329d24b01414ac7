"""The geometry of a sheet of samples, and cutting a stored sheet back into its samples.

Runs store only the sheet, so this geometry is part of their format.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

MARGIN = 12  # around the sheet, and on each side of a panel
TEXT = 16  # the height of the titles and of the rows' names
GAP = 2  # between samples
TOP = TEXT + 2 * MARGIN

_INK = 128  # a title's letters are darker than this
_LEAST_PERIOD = 8


def cut(
    frames: np.ndarray, rows: int, roles: Sequence[str], white: int = 255
) -> dict[str, np.ndarray]:
    """Cut a sheet [T, H, W, 3] into each role's samples, [rows, columns, T, h, w, 3].

    The first of `roles` may have no panel. A pixel counts as blank from `white` up. The result is
    empty if the picture is no such sheet.
    """
    period, spare = divmod(frames.shape[1] - TOP - MARGIN + GAP, rows)
    if period <= GAP or spare > (white < 255):  # a video's odd side has gained a line
        return {}
    starts = _title_starts(frames[0, :, :-1])
    if not starts or len(roles) - len(starts) not in (0, 1):
        return {}
    roles, body = roles[-len(starts) :], frames[:, TOP : TOP + rows * period]
    blank = body.min(axis=(0, 1)).mean(axis=-1) >= white
    lefts = [start - _indent(role[:1]) for start, role in zip(starts, roles, strict=True)]
    ends = [*(left - 2 * MARGIN + GAP for left in lefts[1:]), len(blank) - MARGIN + GAP]
    spans = [blank[left:end] for left, end in zip(lefts, ends, strict=True)]
    if min(map(len, spans)) <= GAP:
        return {}
    across, panels = _period_across(spans, period), {}
    for role, left, span in zip(roles, lefts, spans, strict=True):
        columns = min(math.ceil(_extent(span) / across) or len(span), len(span) // across)
        grid = body[:, :, left : left + columns * across]
        cells = grid.reshape(len(frames), rows, period, columns, across, 3)
        panels[role] = cells.transpose(1, 3, 0, 2, 4, 5)[:, :, :, :-GAP, :-GAP]
    return panels


def _title_starts(picture: np.ndarray) -> list[int]:
    """Where each title's ink begins. Titles lie further apart than words do."""
    inked = np.flatnonzero(picture[MARGIN : MARGIN + TEXT].min(axis=(0, 2)) < _INK)
    return list(inked[np.diff(inked, prepend=0) > MARGIN])


@functools.cache
def _indent(letter: str) -> int:
    """How far right of its panel's edge the ink of a title with this first letter begins."""
    picture = Image.new("RGB", (3 * TOP, TOP), "white")
    ImageDraw.Draw(picture).text((TOP, MARGIN), letter, "black", ImageFont.load_default(TEXT))
    return next(iter(_title_starts(np.asarray(picture))), TOP) - TOP


def _period_across(spans: list[np.ndarray], square: int) -> int:
    """A sample's width with its gap: a square one's if the gaps agree, or else the least."""

    def fits(period: int) -> bool:
        gaps = (span[period - 1 - n :: period] for span in spans for n in range(GAP))
        filled = (math.ceil(max(_extent(span), 1) / period) * period <= len(span) for span in spans)
        return all(gap.all() for gap in gaps) and all(filled)

    narrowest = min(map(len, spans))
    period = next(filter(fits, [square, *range(_LEAST_PERIOD, narrowest)]), narrowest)
    widest = max(map(_extent, spans))
    return min(period, widest + GAP) if widest else period  # a lone column has no gap to go by


def _extent(blank: np.ndarray) -> int:
    return int(np.flatnonzero(~blank).max(initial=-1)) + 1
