"""Where the marks of a chart go. The template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .runs import Curve

WIDTH, HEIGHT = 400, 230
LEFT, RIGHT, TOP, BOTTOM = 66, 384, 10, 192  # of the plot
_DOTTED = 30  # a curve with fewer points shows each
_LOG_BEYOND = 30  # the ratio of the largest value to the smallest


class Line(NamedTuple):
    run: int
    points: str
    band: str  # around it: the least and the most of each stretch
    dotted: bool


class Dot(NamedTuple):
    run: int
    x: float
    y: float
    label: str
    baseline: bool = False


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool
    start: int  # in the picture
    end: int

    @classmethod
    def over(cls, values: np.ndarray, start: int, end: int, may_be_log: bool = True) -> "Axis":
        low, high = float(values.min()), float(values.max())
        log = may_be_log and low > 0 and high > _LOG_BEYOND * low
        if log:
            low, high = math.log10(low), math.log10(high)
        margin = 0.04 * (high - low) or 0.1 * abs(low) or 1.0
        return cls(low - margin, high + margin, log, start, end)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scaled = np.log10(np.maximum(values, 1e-300)) if self.log else values
        share = np.clip((scaled - self.low) / (self.high - self.low), 0, 1)
        return np.asarray(self.start + share * (self.end - self.start)).round(1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The axis's ticks: the positions and labels of round values."""
        least = (self.high - self.low) / 5
        unit = 10.0 ** math.floor(math.log10(least))
        step = (
            math.ceil(least)
            if self.log
            else next(n * unit for n in (1, 2, 5, 10) if n * unit >= least)
        )
        marks = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        values = 10.0**marks if self.log else marks
        texts = ([f"{value:.{digits}g}" for value in values] for digits in range(6, 18))
        distinct = next((own for own in texts if len(set(own)) == len(own)), [""] * len(values))
        return list(zip(self(values), distinct, strict=True))


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    score: str = ""  # if it shows one
    logged_as: str = ""  # if the logs have another name for it
    marked_step: float | None = None


def line_chart(title: str, curves: Mapping[int, Curve], points: int) -> Chart:
    """Chart each run's curve. A long one becomes the means of `points` stretches.

    A single curve also shows each stretch's range.
    """
    thinned = {run: _thinned(curve, points) for run, curve in curves.items()}
    steps, *values = np.concatenate(list(thinned.values()), axis=1)
    alone = len(curves) == 1
    x = Axis.over(steps, LEFT, RIGHT, may_be_log=False)
    y = Axis.over(np.concatenate(values) if alone else values[0], BOTTOM, TOP)

    def path(own: np.ndarray, heights: np.ndarray) -> str:
        return " ".join(f"{a:g},{b:g}" for a, b in zip(x(own), y(heights), strict=True))

    lines = [
        Line(
            run,
            path(own, mean),
            f"{path(own, least)} {path(own[::-1], most[::-1])}" if alone else "",
            len(own) < _DOTTED,
        )
        for run, (own, mean, least, most) in thinned.items()
    ]
    return Chart(title, "update", x, y, lines)


def dot_chart(title: str, x_name: str, dots: Sequence[Dot]) -> Chart:
    """A scatter chart, from dots whose x and y are data values and not yet positions."""
    xs, ys = np.array([(dot.x, dot.y) for dot in dots]).T
    x, y = Axis.over(xs, LEFT, RIGHT), Axis.over(ys, BOTTOM, TOP)
    placed = [dot._replace(x=a, y=b) for dot, a, b in zip(dots, x(xs), y(ys), strict=True)]
    return Chart(title, x_name, x, y, dots=placed)


def _thinned(curve: Curve, points: int) -> np.ndarray:
    """Thin a curve to each stretch's step, mean, least and most: [4, at most `points`]."""
    steps, values = curve
    starts = np.unique(np.linspace(0, len(steps), points, endpoint=False).astype(int))
    sizes = np.diff(starts, append=len(steps))
    means = [np.add.reduceat(each, starts) / sizes for each in (steps, values)]
    return np.stack([*means, *(end.reduceat(values, starts) for end in (np.minimum, np.maximum))])
