"""The `image=` of a call: users' pictures, in the forms that they have them."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..base.errors import UserError
from ..base.once import once
from ..data.picture_files import cropped_share, flattened, read_upright
from .first_frames import as_picture

logger = logging.getLogger(__name__)

Picture = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
Pictures = Picture | Sequence[Picture]

_NOTICED = 0.05  # the change of proportions that gets a warning
_STRETCHED = (
    "A picture %d high and %d wide is stretched to %d by %d. Set the height and the width to keep "
    "its proportions."
)
_FORMS = (
    "Give a path, a PIL image, a tensor [C, H, W] in [-1, 1], or an array [H, W, C] of uint8 or "
    "in [0, 1]."
)


def listed(image: Pictures) -> list[Picture]:
    """The pictures of a list or a batch, or else the one picture."""
    several = isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4
    given: Any = image
    return list(given) if several else [given]


def first_frame_from(given: Picture, shape: tuple[int, int, int]) -> tuple[Tensor, Image.Image]:
    """A picture as pixels of `shape` [C, H, W] in [-1, 1], and in RGB at its own size.

    It is stretched to fit, as in diffusers' pipelines.
    """
    if isinstance(given, np.ndarray | Tensor):
        values = _values(given)
        picture = as_picture(values)
        if values.shape == shape:  # so nothing is rounded
            return values, picture
    elif isinstance(given, Image.Image | str | os.PathLike):
        picture = _read(given)
    else:
        raise UserError(f"image has the type {type(given).__name__}. {_FORMS}")
    channels, height, width = shape
    if channels not in (1, 3):
        raise UserError("This model makes latents, and names no VAE that would encode an image.")
    if cropped_share(picture.size, (width, height)) > _NOTICED:
        once(logger.warning, _STRETCHED, picture.height, picture.width, height, width)
    resized = picture.convert("L" if channels == 1 else "RGB")
    levels = np.atleast_3d(np.array(resized.resize((width, height), Image.Resampling.LANCZOS)))
    return torch.from_numpy(levels).permute(2, 0, 1) / 127.5 - 1, picture


def check_picture(path: Path) -> None:
    """Refuse a file that cannot be read as a picture."""
    _read(path)


def _read(given: Image.Image | str | os.PathLike[str]) -> Image.Image:
    path = None if isinstance(given, Image.Image) else Path(given).expanduser()
    if path and not os.path.isfile(path):  # noqa: PTH113  # pathlib fails on a very long name
        raise UserError(f"The image {path!s:.300} is not a file.")
    try:
        return read_upright(path) if path else flattened(given)
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises each for a damaged file
        raise UserError(f"Cannot read the image {path or given}: {error}") from None


def _values(given: np.ndarray | Tensor) -> Tensor:
    """A tensor or an array as floats [C, H, W] in [-1, 1]. Transparent parts become white."""
    is_array = isinstance(given, np.ndarray)
    described = f"image is {'an array' if is_array else 'a tensor'} {list(given.shape)}"
    x = torch.from_numpy(np.array(given)) if is_array else torch.as_tensor(given).detach().cpu()
    if x.ndim not in (2, 3) or not x.numel():
        raise UserError(f"{described}. {_FORMS}")
    x = x[None] if x.ndim == 2 else x.permute(2, 0, 1) if is_array else x
    if len(x) not in (1, 3, 4) or not (x.dtype == torch.uint8 or x.is_floating_point()):
        raise UserError(f"{described} of {given.dtype}. {_FORMS}")
    if x.dtype == torch.uint8:
        x = x / 127.5 - 1
    elif is_array:
        x = 2 * x - 1
    elif x.min() >= 0:
        logger.warning("image has no negative value. A tensor is read in [-1, 1], not in [0, 1].")
    if not x.abs().max() <= 1.001:  # which NaN fails too
        raise UserError(f"{described} with values out of range. {_FORMS}")
    x = x.float()
    return torch.ones_like(x[:3]).lerp(x[:3], (x[3:] + 1) / 2) if len(x) == 4 else x
