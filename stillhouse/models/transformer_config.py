"""The `model` section of the transformers that train from nothing, and their patch size."""

import math
from dataclasses import dataclass

from ..base.schema import Count
from .family import ModelConfig


@dataclass(frozen=True)
class TransformerConfig(ModelConfig):
    patch: Count | None  # None: the largest that suits the data and the width
    width: Count
    depth: Count
    heads: Count
    ffn: Count | None = None  # None: four times the width
    text_length: Count | None = None  # the tokens that it reads; None: 512

    def patch_for(self, shape: tuple[int, ...]) -> int:
        """Choose the patch size. A token must be well narrower than the model to pass noise."""
        narrow = (p for p in tilings(shape) if 2 * shape[0] * p**2 <= self.width)
        return self.patch or next(narrow, 1)


def tilings(shape: tuple[int, ...]) -> list[int]:
    """The sides of the square patches that tile a sample, largest first."""
    common = math.gcd(*shape[-2:])
    return [p for p in range(common, 0, -1) if common % p == 0]
