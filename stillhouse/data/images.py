"""Small labelled image sets that fit in memory."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..base.errors import unknown
from .batch import Dataset, Rows


@dataclass
class LabelledImages(Dataset):
    pixels: Tensor  # uint8 [N, C, H, W]
    labels: Tensor  # int64 [N], indices into `classes`
    classes: tuple[str, ...]
    white: int = 255  # the largest pixel value

    def __post_init__(self) -> None:
        self.shape = tuple(self.pixels.shape[1:])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: list[int] | slice) -> tuple[Tensor, Tensor]:
        """Images in [-1, 1], and their labels."""
        return self.pixels[indices] * (2 / self.white) - 1, self.labels[indices]

    def read(self, indices: list[int]) -> Rows:
        return Rows(*self[indices])

    def subset(self, indices: list[int] | slice) -> "LabelledImages":
        return replace(self, pixels=self.pixels[indices], labels=self.labels[indices])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.shape, self.classes, self.white)).encode())
        for tensor in (self.pixels, self.labels):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()


def class_labels(names: Sequence[object], classes: Sequence[str]) -> Tensor:
    """The label of each class name. Surrounding space and, where it is unambiguous, case vary."""

    def loose(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold()

    labels = []
    for name in map(str, names):
        matches = [i for i, known in enumerate(classes) if known == name]
        matches = matches or [i for i, known in enumerate(classes) if loose(known) == loose(name)]
        if len(matches) != 1:
            raise unknown("class", name, classes)
        labels += matches
    return torch.tensor(labels, dtype=torch.int64)
