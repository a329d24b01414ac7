"""Converts a decoded video frame to SDR BT.709, reading its colour tags as players do."""

from typing import Any

from PIL import Image

from . import colours

_RGB, _BT709, _BT2020 = 0, 1, 9  # H.273's numbers for matrices
_UNTAGGED = (colours.UNSPECIFIED, 3)  # the second is reserved
_CONVERTIBLE = (_RGB, _BT709, *_UNTAGGED, 4, 5, 6, 7, _BT2020)  # by FFmpeg's scaler
_FLOAT_WHITE = 65280 / 65535  # the scaler widens 255 by a shift


def check_colours(frame: Any, codec_tag: str) -> None:
    """Raise ValueError if a frame's colours cannot be converted."""
    # Profile 5 alone has no base layer in ordinary YCbCr, and so states no such matrix.
    if frame.colorspace not in (_BT709, _BT2020) and (
        codec_tag in ("dvh1", "dvhe", "dva1", "dvav", "dav1")
        or frame.side_data.get("DOVI_RPU_BUFFER") is not None
    ):
        raise ValueError("it is Dolby Vision HDR with no HDR10 or HLG layer, so export it as SDR")
    if frame.colorspace not in _CONVERTIBLE:
        kind = "HDR colour" if is_hdr(frame) else "colour"
        raise ValueError(f"its {kind} matrix, number {frame.colorspace} of H.273, is not supported")


def is_hdr(frame: Any) -> bool:
    return frame.color_trc in colours.HDR


def sdr_image(frame: Any, width: int, enough: int) -> Image.Image:
    """Convert a frame to an RGB picture, as if its stored rows were `width` pixels wide.

    If that takes arithmetic on every pixel, the frame first shrinks to a shorter side of `enough`.
    """
    primaries, transfer, matrix = frame.color_primaries, frame.color_trc, None
    if primaries == colours.UNSPECIFIED and (is_hdr(frame) or frame.colorspace == _BT2020):
        primaries = 9
    gamut = colours.WIDE_GAMUTS.get(primaries, colours.BT709)
    if frame.colorspace in _UNTAGGED:  # FFmpeg would take BT.601 at any size
        short, long = sorted((frame.width, frame.height))
        usual = "ITU709" if long >= 1280 or short > 576 else "ITU601"
        matrix = "BT2020" if gamut == colours.BT2020 else usual
    # The scaler's quick way from 10 bits to 8 is two levels too dark.
    deep = frame.format.components[0].bits > 8
    if gamut == colours.BT709 and not (deep or is_hdr(frame) or transfer in colours.GAMMAS):
        image: Image.Image = frame.to_image(width=width, src_colorspace=matrix)
        return image
    scale = min(enough / min(width, frame.height), 1)
    sides = {"width": round(width * scale), "height": round(frame.height * scale)}
    signal = frame.to_ndarray(format="gbrpf32le", src_colorspace=matrix, **sides)
    signal = (signal / (1 if frame.format.is_rgb else _FLOAT_WHITE)).clip(0, 1)
    return Image.fromarray(colours.as_bytes(colours.sdr_video(signal, transfer, gamut)))
