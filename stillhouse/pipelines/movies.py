"""Writes tensors in [-1, 1] as MP4 files."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

from PIL import Image, ImageOps
from torch import Tensor

from ..base import files
from ..base.extras import need
from .pictures import tile

_BT709, _LIMITED = 1, 1  # in FFmpeg's numbers for colour tags and for ranges


def tiled_frames(chunks: Iterable[Tensor]) -> Iterator[Image.Image]:
    """Tile successive parts [B, C, T, H, W] of some videos into the frames of one grid."""
    for chunk in chunks:
        for frame in chunk.unbind(dim=2):
            yield tile(frame, columns=math.ceil(math.sqrt(len(frame))))


def write_mp4(frames: Iterable[Image.Image], path: Path, fps: float) -> None:
    """Write H.264 in BT.709, which browsers play. Sides must be even: an odd one gains a line."""
    av = need("av")
    with (
        files.replacing(path) as partial,
        av.open(str(partial.absolute()), "w", format="mp4") as container,
    ):
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": "16"}, pix_fmt="yuv420p")
        tags = stream.codec_context  # without them, a player guesses the colours from the size
        tags.colorspace = tags.color_primaries = tags.color_trc = _BT709
        tags.color_range = _LIMITED
        for number, frame in enumerate(frames):
            even = ImageOps.expand(frame.convert("RGB"), (0, 0, frame.width % 2, frame.height % 2))
            if number == 0:
                stream.width, stream.height = even.size
            coded = av.VideoFrame.from_image(even).reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range=_LIMITED
            )
            container.mux(stream.encode(coded))
        container.mux(stream.encode())
