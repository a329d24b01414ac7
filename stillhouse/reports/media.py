"""Samples as data that a page can hold, made small enough for their share of it."""

import base64
import io
import math
import wave
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from .samples import Source
from .sheets import GAP

_KINDS = {".png": "image/png", ".mp4": "video/mp4", ".wav": "audio/wav"}
_JPEG, _QUALITY = "image/jpeg", 85
_PNG_RATIO = 3  # a photograph's PNG is seldom smaller than its pixels by more
_SPECTROGRAM_BYTES = 60_000
_LEAST_SIDE = 256
_SHOWN_SIDE = 256  # a larger sample is shown at this size, until it is clicked
_WAV_HEADER_BYTES, _LEAST_S = 44, 0.25


class Medium(NamedTuple):
    kind: str  # its media type
    data: bytes
    note: str = ""
    width: int | None = None  # on the page, in pixels

    @property
    def address(self) -> str:
        return f"data:{self.kind};base64,{base64.b64encode(self.data).decode()}"


def media_of(sources: Sequence[Source], room: int, width: int, fps: float) -> list[Medium]:
    """One cell's media. Pictures shrink towards `room` bytes, and seeds wrap at `width` pixels."""
    room = room if len(sources) == 1 else min(_SPECTROGRAM_BYTES, room // 2)
    return [
        _file(source, room) if isinstance(source, Path) else _tiled(source, room, width, fps)
        for source in sources
    ]


def size_of(media: Sequence[Medium]) -> int:
    return sum(len(medium.data) for medium in media)


def cut_short(media: Sequence[Medium], room: int) -> list[Medium]:
    """Shorten a cell's sound to fit `room`, unless that would leave less than a moment of it."""
    if not media or media[0].kind != _KINDS[".wav"]:
        return list(media)
    whole, rest = wave.Wave_read(io.BytesIO(media[0].data)), media[1:]
    form, share = whole.getparams(), room - size_of(rest) - _WAV_HEADER_BYTES
    frames = share // (form.nchannels * form.sampwidth)
    if not _LEAST_S * form.framerate <= frames < form.nframes:
        return list(media)
    with wave.open(buffer := io.BytesIO(), "wb") as start:
        start.setparams(form)
        start.writeframes(whole.readframes(frames))
    note = f"first {frames / form.framerate:.1f} s"
    return [Medium(media[0].kind, buffer.getvalue(), note), *rest]


def _file(path: Path, room: int) -> Medium:
    medium = Medium(_KINDS[path.suffix], path.read_bytes())
    if path.suffix == ".png" and len(medium.data) > room:
        return _shrunk(medium, Image.open(path).convert("RGB"), room)
    return medium


def _tiled(samples: np.ndarray, room: int, width: int, fps: float) -> Medium:
    """Arrange samples [N, T, H, W, 3] in one picture, which is animated if they are clips."""
    count, frames, h, w, _ = samples.shape
    scale = min(_SHOWN_SIDE / max(h, w), 1)
    lines = math.ceil(count / max(int(width / scale + GAP) // (w + GAP), 1))
    columns = math.ceil(count / lines)
    grid = np.full((frames, lines * (h + GAP) - GAP, columns * (w + GAP) - GAP, 3), 255, np.uint8)
    for number, sample in enumerate(samples):
        top, left = number // columns * (h + GAP), number % columns * (w + GAP)
        grid[:, top : top + h, left : left + w] = sample
    first, *later = map(Image.fromarray, grid)
    shown = round(scale * first.width)
    if not later and scale < 1 and grid.nbytes > _PNG_RATIO * room:
        first.save(buffer := io.BytesIO(), "JPEG", quality=_QUALITY)
        return _shrunk(Medium(_JPEG, buffer.getvalue(), width=shown), first, room)
    animation = {"save_all": True, "append_images": later, "duration": 1000 / fps} if later else {}
    first.save(buffer := io.BytesIO(), "PNG", compress_level=3, **animation)
    medium = Medium(_KINDS[".png"], buffer.getvalue(), width=shown)
    return medium if later else _shrunk(medium, first, room)


def _shrunk(medium: Medium, picture: Image.Image, room: int) -> Medium:
    """A picture beyond `room` becomes a JPEG, and then smaller."""
    while len(medium.data) > room:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=_QUALITY)
        if buffer.tell() < len(medium.data):
            medium = medium._replace(kind=_JPEG, data=buffer.getvalue())
        if max((picture := picture.reduce(2)).size) < _LEAST_SIDE:
            break
    return medium
