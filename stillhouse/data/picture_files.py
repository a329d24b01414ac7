"""A picture file as sRGB pixels of a given size."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from .buckets import Sides, nearest_sides
from .picture_colours import Conversion, to_srgb

MAX_PIXELS = 120_000_000  # "100 megapixel" cameras give up to 108
TOO_LARGE = f"it is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_STRIP_PIXELS = 1 << 20


class Picture(NamedTuple):
    pixels: Tensor  # uint8 [3, height, width]
    cropped: float  # the share of its area that was cut away
    zoom: float  # above 1 if it was enlarged


def read_picture(
    path: Path, size: int | Sequence[Sides], pad: bool, enlarge: bool = True
) -> Picture:
    """Read a picture in sRGB: upright, on white, and centre-cropped or padded with white.

    `size` is a square's side, or the heights and widths of which it gets the nearest in shape.
    Without `enlarge`, the square is at most as large as the picture's shorter side.
    Raises ValueError if it is too large or its colours cannot be converted, and Pillow's own
    errors if it cannot be decoded.
    """
    image = read_upright(path)
    if isinstance(size, int):
        side = size if enlarge else min(size, *image.size)
        size = [(side, side)]
    height, width = nearest_sides((image.height, image.width), size)
    cropped = 0.0 if pad else cropped_share(image.size, (width, height))
    zoom = (min if pad else max)(height / image.height, width / image.width)
    if pad:
        image = ImageOps.pad(image, (width, height), Image.Resampling.LANCZOS, "white")
    else:
        image = ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS)
    return Picture(torch.from_numpy(np.array(image)).permute(2, 0, 1), cropped, zoom)


def read_upright(path: Path) -> Image.Image:
    """Read a picture at its own size, with the colours and the errors of `read_picture`."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return _upright_rgb(path)
    except Image.DecompressionBombError:
        raise ValueError(TOO_LARGE) from None


def flattened(image: Any) -> Image.Image:
    """Copy one of Pillow's pictures in RGB, upright and on white."""
    return _on_white(ImageOps.exif_transpose(image), None, _white_of(image))


def _white_of(image: Image.Image) -> int:
    return 65535 if image.mode != "F" else 1 if np.max(image.getextrema()) <= 1 else 255


def cropped_share(sides: tuple[int, int], to: tuple[int, int]) -> float:
    """The share of a rectangle's area that is lost in cropping it to the shape of another."""
    a, b = sides[0] * to[1], sides[1] * to[0]
    return 1 - min(a, b) / max(a, b)


def _upright_rgb(path: Path) -> Image.Image:
    with Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(TOO_LARGE)
        conversion = to_srgb(image, path)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "RGB" and not (conversion or image.has_transparency_data):
        return image
    # In strips, so that no step holds a further copy of a large picture.
    rows, flat = max(_STRIP_PIXELS // image.width, 1), Image.new("RGB", image.size)
    white = _white_of(image)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        flat.paste(_on_white(strip, conversion, white), (0, top))
    return flat


def _on_white(image: Image.Image, conversion: Conversion | None, white: int) -> Image.Image:
    """Convert to opaque sRGB. `white` is the highest value of a grey with more than 8 bits."""
    if image.mode == "F" or (image.mode.startswith("I") and not conversion):
        values = np.asarray(image, dtype=np.float32)  # Pillow would clip these to 255
        if not np.isfinite(values).all():
            raise ValueError("it has pixels that are NaN or infinite")
        top, kind = (65535, np.uint16) if conversion else (255, np.uint8)
        image = Image.fromarray((values * (top / white)).clip(0, top).round().astype(kind))
    if image.mode.startswith("I") or not image.has_transparency_data:
        return conversion(image) if conversion else image.convert("RGB")
    image = image.convert("RGBA")
    if conversion:
        image = Image.merge("RGBA", (*conversion(image).split(), image.getchannel("A")))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
