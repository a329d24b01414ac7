"""scikit-learn's copy of the UCI handwritten digits: 1,797 images of 8x8 pixels."""

import torch

from ..base.extras import need
from .images import LabelledImages


def read_digits() -> LabelledImages:
    digits = need("sklearn.datasets").load_digits()
    pixels = torch.tensor(digits.images, dtype=torch.uint8)[:, None]
    return LabelledImages(pixels, torch.tensor(digits.target).long(), tuple("0123456789"), white=16)
