"""Finds the colour space that a picture file states, and converts its pixels to sRGB."""

import io
import itertools
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from . import colours

Conversion = Callable[[Image.Image], Image.Image]  # to mode RGB, without the alpha

_BROKEN = "its colour profile is broken"
_SRGB_LEVELS = 3  # a profile that moves no colour further is one of the many versions of sRGB
_BLACK_POINT, _EXACT = 0x2000, 0x0100  # LittleCMS's BLACKPOINTCOMPENSATION and NOOPTIMIZE
_HEAD_BYTES = 1 << 20


def to_srgb(image: Image.Image, path: Path) -> Conversion | None:
    """Build the conversion of an opened picture to sRGB. None if it is sRGB, or does not say.

    Raises ValueError for HDR, and for a profile that cannot be applied.
    """
    info = image.info
    if codes := _colour_codes(image.format, path):
        primaries, transfer = codes
        if transfer in colours.HDR:
            raise ValueError(f"it is HDR ({colours.HDR[transfer]}), so export it as SDR")
        if image.format == "PNG" or "icc_profile" not in info:  # each format's order of precedence
            gamut = colours.WIDE_GAMUTS.get(primaries, colours.BT709)
            return _by_curve(colours.GAMMAS.get(transfer), gamut)
    if (profile := info.get("icc_profile", b"")) != b"":
        try:  # Pillow gives None for a profile that it could not unpack
            return _by_profile(profile or b"", image.mode)
        except (OSError, TypeError, ImageCms.PyCMSError):
            raise ValueError(_BROKEN) from None
    if image.format != "PNG" or "srgb" in info:
        return None
    gamma = 1 / (info.get("gamma") or 1 / 2.2)  # 2.2 is what writers put for sRGB
    gamut = info.get("chromaticity", colours.BT709)
    if len(gamut) != 8 or abs(np.linalg.det(np.c_[np.reshape(gamut[2:], (3, 2)), [1] * 3])) < 1e-3:
        raise ValueError(_BROKEN)
    return _by_curve(None if abs(gamma - 2.2) < 0.05 else gamma, gamut)


def _colour_codes(kind: str | None, path: Path) -> tuple[int, ...]:
    """The primaries and transfer of a PNG's cICP chunk or an AVIF's colr box."""
    with path.open("rb") as file:
        if kind == "AVIF":
            _, _, box = file.read(_HEAD_BYTES).partition(b"colrnclx")
            return struct.unpack_from(">HH", box) if box else ()
        file.seek(8)
        while kind == "PNG" and len(head := file.read(8)) == 8 and head[4:] != b"IDAT":
            if head[4:] == b"cICP":
                return tuple(file.read(2))
            file.seek(int.from_bytes(head[:4]) + 4, io.SEEK_CUR)
    return ()


def _by_curve(gamma: float | None, primaries: colours.Primaries) -> Conversion | None:
    """Convert from the given primaries and a power curve, or for None sRGB's own curve."""
    if gamma is None and np.allclose(primaries, colours.BT709, atol=0.002):
        return None
    signal = np.linspace(0, 1, 1 << 16, dtype=np.float32)
    light = signal**gamma if gamma else colours.srgb_decoded(signal)

    def convert(image: Image.Image) -> Image.Image:
        mixed = colours.in_bt709(light[_in_16_bits(image, "RGB")], primaries)
        return Image.fromarray(colours.as_bytes(colours.srgb_encoded(mixed)))

    return convert


def _by_profile(data: bytes, mode: str) -> Conversion | None:
    profile, srgb = ImageCms.ImageCmsProfile(io.BytesIO(data)), ImageCms.createProfile("sRGB")
    space = data[16:20].decode("latin-1").strip().upper()
    own = mode if mode in ("CMYK", "LAB") else "GRAY" if mode[0] in "1LIF" else "RGB"
    if b"cicp" in data[132 : 132 + 12 * int.from_bytes(data[128:132])]:  # in the table of tags
        codes = data.rpartition(b"cicp\0\0\0\0")[2]
        if name := colours.HDR.get(int.from_bytes(codes[1:2])):
            raise ValueError(f"it is HDR ({name}), so export it as SDR")

    def from_mode(source: str, flags: int = 0) -> Conversion:
        options = {"flags": _BLACK_POINT | flags}
        transform = ImageCms.buildTransform(profile, srgb, source, "RGB", **options)  # type: ignore[arg-type]
        return lambda image: transform.apply(image.convert(source))

    if space == own == "LAB":  # Pillow's own conversion is right
        return None
    if space == "RGB" and own in ("RGB", "GRAY"):
        cube = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)
        if _is_close(from_mode("RGB")(Image.fromarray(cube)), cube):
            return None
    if space != own:
        raise ValueError(f"its pixels are {own}, but its colour profile is for another space")
    if space != "GRAY":
        return from_mode(space)
    ramp = np.arange(1 << 16, dtype=np.uint16)[None]
    greys = from_mode("I;16", _EXACT)(Image.fromarray(ramp))
    if _is_close(greys, ramp[..., None] / 257):
        return None
    table = np.asarray(greys)[0]
    return lambda image: Image.fromarray(table[_in_16_bits(image, "L")])


def _is_close(image: Image.Image, values: np.ndarray) -> bool:
    return bool(np.abs(np.asarray(image, np.float32) - values).max() <= _SRGB_LEVELS)


def _in_16_bits(image: Image.Image, mode: str) -> np.ndarray:
    """A picture's values in mode L or RGB, from 0 to 65535, with all the bits of a deep grey."""
    if not image.mode.startswith("I"):
        return np.asarray(image.convert(mode), np.uint16) * np.uint16(257)
    values = np.asarray(image).clip(0, 65535)
    return values if mode == "L" else np.stack([values] * 3, axis=-1)
