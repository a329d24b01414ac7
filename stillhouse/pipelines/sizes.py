"""Converts a size in pixels and frames to the shape of a model's samples."""

from numbers import Integral

from ..base.errors import UserError
from ..models.encoders import Encoders


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def sized(
    usual: tuple[int, ...],
    size_multiple: int | None,
    encoders: Encoders | None,
    height: int | None = None,
    width: int | None = None,
    frames: int | None = None,
) -> tuple[int, ...]:
    """The shape of a model's samples at a size in pixels and frames. None keeps the usual one."""
    if (height, width, frames) == (None, None, None):
        return usual
    *shape, rows, columns = usual
    factor, time_factor = (encoders.factor, encoders.time_factor) if encoders else (1, 1)
    if frames is not None:
        shape[1] = latent_frames("frames", frames, time_factor)
    for name, pixels, own in (("height", height, rows), ("width", width, columns)):
        if pixels is None or pixels == own * factor:
            shape.append(own)
        elif size_multiple is None:
            raise UserError(f"{name}={pixels}: this model makes {own * factor} and no other.")
        else:
            check_side(name, pixels, size_multiple * factor)
            shape.append(pixels // factor)
    return tuple(shape)


def check_side(name: str, pixels: int, multiple: int) -> None:
    if not is_count(pixels) or pixels % multiple:
        raise UserError(f"{name}={pixels!r} must be a positive multiple of {multiple}.")


def latent_frames(name: str, frames: int, factor: int) -> int:
    """The number of latent frames for so many frames. The first has a latent of its own."""
    if not is_count(frames):
        raise UserError(f"{name}={frames!r} must be a whole number of at least 1.")
    if spare := (frames - 1) % factor:
        raise UserError(
            f"{name}={frames} must be 1 more than a multiple of {factor}, such as "
            f"{frames - spare} or {frames - spare + factor}."
        )
    return (frames - 1) // factor + 1
