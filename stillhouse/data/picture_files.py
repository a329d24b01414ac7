"""A picture file as a square of RGB pixels."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor


def read_picture(path: Path, size: int, pad: bool) -> Tensor:
    """Read a picture as uint8 [3, size, size]: upright, on white, centre-cropped or padded.

    The padding is white.
    """
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 255
        values = np.asarray(image, dtype=np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image, square = image.convert("RGB"), (size, size)
    if pad:
        image = ImageOps.pad(image, square, Image.Resampling.LANCZOS, "white")
    else:
        image = ImageOps.fit(image, square, Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)
