"""Real digits that slide across a canvas whose edges wrap around."""

import torch
from torch import Tensor

from .batch import Dataset, Rows, fixed_order
from .digits import read_digits

CANVAS, DIGIT, FRAMES, SPEED = 12, 8, 6, 2  # in pixels, and pixels a frame
PLACES = CANVAS // SPEED
MARGIN = (CANVAS - DIGIT) // 2
DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class MovingDigits(Dataset):
    """Clips of every digit, in every direction, from every even offset, centred across its path."""

    shape = (1, FRAMES, CANVAS, CANVAS)
    classes = tuple(f"a {name} moving {way}" for name in _NAMES for way in DIRECTIONS)
    fps = 4.0

    def __init__(self) -> None:
        self.digits = read_digits()

    def __len__(self) -> int:
        return len(self.digits) * len(DIRECTIONS) * PLACES

    def read(self, indices: list[int]) -> Rows:
        sizes = (len(self.digits), len(DIRECTIONS), PLACES)
        which, direction, start = torch.unravel_index(torch.tensor(indices), sizes)
        images, digit = self.digits[which.tolist()]
        centred = torch.nn.functional.pad(images, [MARGIN] * 4, value=-1).expand(-1, FRAMES, -1, -1)
        steps = torch.tensor(list(DIRECTIONS.values()))[direction]
        shifts = SPEED * (start[:, None] + torch.arange(FRAMES))[..., None] * steps[:, None]
        return Rows(rolled(centred, shifts)[:, None], digit * len(DIRECTIONS) + direction)

    def captions(self, indices: list[int]) -> list[str]:
        return [self.classes[label] for label in torch.as_tensor(self.read(indices).cond)]

    def fingerprint(self) -> str:
        return f"moving {self.digits.fingerprint()}"


class UnnamedDigits(MovingDigits):
    """The same clips and labels, with captions that give the direction alone."""

    classes = tuple(f"a digit moving {way}" for _ in _NAMES for way in DIRECTIONS)

    def of_digits(self, digits: Tensor) -> Dataset:
        """All the clips of some handwritten digits, by their indices, in a fixed random order."""
        each = len(DIRECTIONS) * PLACES
        clips = (digits[:, None] * each + torch.arange(each)).flatten()
        return self.subset(clips[fixed_order(len(clips))].tolist())

    def fingerprint(self) -> str:
        return f"unnamed {super().fingerprint()}"


def rolled(frames: Tensor, shifts: Tensor) -> Tensor:
    """Roll each of `frames` [B, F, H, W] down and right by its own `shifts` [B, F, 2]."""
    places = (torch.arange(CANVAS) - shifts[..., None]) % CANVAS
    rows, columns = places[:, :, 0, :, None], places[:, :, 1, None, :]
    return frames.take_along_dim(rows, dim=2).take_along_dim(columns, dim=3)
