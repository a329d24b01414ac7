"""Buckets: the few shapes that data of mixed aspect ratios and lengths is sorted into."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, ...]
Sides = tuple[int, int]  # height and width

_RATIOS = (1, 4 / 3, 3 / 2, 16 / 9, 2, 3, 4)  # and their inverses
_LEAST_AREA, _MOST_AREA = 0.75, 1.125  # of a bucket, over the area that was asked for
_LENGTHS = 5  # at most
_USUAL_TIME_FACTOR = 4


@dataclass(frozen=True)
class Buckets:
    """The shape of each of a dataset's examples."""

    shapes: tuple[Shape, ...]  # a subset of the examples keeps them all
    numbers: np.ndarray  # [N], each example's place in `shapes`

    @classmethod
    def of(cls, each: Sequence[Shape]) -> "Buckets":
        places = {shape: place for place, shape in enumerate(sorted(set(each)))}
        return cls(tuple(places), np.array([places[shape] for shape in each], dtype=np.int64))

    def __getitem__(self, index: int) -> Shape:
        return self.shapes[int(self.numbers[index])]

    def subset(self, indices: Sequence[int] | np.ndarray) -> "Buckets":
        return Buckets(self.shapes, self.numbers[indices])

    def members(self) -> dict[Shape, np.ndarray]:
        """The indices of each shape's examples. A shape with none is left out."""
        found = (np.flatnonzero(self.numbers == place) for place in range(len(self.shapes)))
        return {shape: own for shape, own in zip(self.shapes, found, strict=True) if len(own)}

    def commonest(self, among: Iterable[Shape] | None = None) -> Shape:
        """The shape with the most examples; of several such, the longest, then the squarest."""
        counts = {shape: len(own) for shape, own in self.members().items()}
        return max(
            among or self.shapes, key=lambda s: (counts.get(s, 0), s[:-2], -_apart(s[-2:], (1, 1)))
        )


def bucket_sides(size: Sides, multiple: int = 1) -> tuple[Sides, ...]:
    """The heights and widths of the buckets with about the area of `size`, which is one of them.

    Each side is a multiple of `multiple`, and of a power of two that is fine enough to keep the
    ratios and as coarse as most VAEs and patches of such a size need.
    """
    area = math.prod(size)
    eighth = 2 ** int(math.log2(max(math.sqrt(area) / 8, 1)))
    multiple = math.lcm(multiple, math.gcd(*size, min(max(eighth, 4), 64)))

    def around(side: float) -> set[int]:
        return {multiple * max(rounded(side / multiple), 1) for rounded in (math.floor, math.ceil)}

    found = {size}
    for ratio in _RATIOS:
        ideal = math.sqrt(area / ratio), math.sqrt(area * ratio)
        errors = {
            sides: _apart(sides, ideal) + abs(math.log(share)) / 2
            for sides in itertools.product(*map(around, ideal))
            if _LEAST_AREA <= (share := math.prod(sides) / area) <= _MOST_AREA
        }
        best = min(errors, key=lambda sides: (errors[sides], sides), default=size)
        if min(_apart(best, size), _apart(best[::-1], size)) > 0.07:  # or else `size` stands for it
            found.add((best[0], best[1]))
    return tuple(sorted(found | {(width, height) for height, width in found}))


def bucket_lengths(frames: int, time_factor: int | None = None) -> tuple[int, ...]:
    """Evenly spaced lengths from `frames` down, each 1 more than a multiple of `time_factor`.

    With none, they suit a VAE of the usual factor if `frames` does.
    """
    factor = time_factor or (1 if (frames - 1) % _USUAL_TIME_FACTOR else _USUAL_TIME_FACTOR)
    stride = factor * max(math.ceil((frames - 1) / factor / _LENGTHS), 1)
    return tuple(range(frames, 1, -stride)) or (frames,)


def nearest_sides(sides: Sides, choices: Sequence[Sides]) -> Sides:
    """The choice that a picture of these sides loses least in being cropped to."""
    return min(choices, key=lambda choice: _apart(choice, sides))


def in_words(size: Sequence[int]) -> str:
    """Describe a size of height and width, perhaps after a number of frames."""
    *frames, height, width = size
    return "".join(f"{count} frames of " for count in frames) + f"{height}x{width}"


def _apart(a: Sequence[float], b: Sequence[float]) -> float:
    """How far two aspect ratios are apart, on a log scale."""
    return abs(math.log(a[0] * b[1] / (a[1] * b[0])))
