"""Finds where the samples of a WAV or AIFF file lie, since its header's size may be wrong."""

import io
import os
from typing import Any, NamedTuple

_WRAP = 1 << 32
_MOST_CHUNKS = 1000  # before the samples


class Extent(NamedTuple):
    start: int  # all in bytes
    stated: int  # by the header
    held: int  # by the file


def sample_extent(descriptor: int) -> Extent | None:
    """Find a file's chunk of samples, without moving its position. None for another format."""
    kind, size = os.pread(descriptor, 4, 0), os.fstat(descriptor).st_size
    if kind not in (b"RIFF", b"RF64", b"FORM"):
        return None

    def chunk(place: int) -> tuple[bytes, int]:
        head = os.pread(descriptor, 8, place)
        return head[:4], int.from_bytes(head[4:], "big" if kind == b"FORM" else "little")

    start = 12
    for _ in range(_MOST_CHUNKS):
        (name, stated), start = chunk(start), start + 8
        if name in (b"data", b"SSND", b""):
            break
        start += stated + stated % 2
    if name not in (b"data", b"SSND"):
        return None
    rest = max(size - start, 0)
    if kind == b"RF64":
        stated = int.from_bytes(os.pread(descriptor, 8, 28), "little")
    name, length = chunk(start)
    is_empty = name.strip().isalnum() and length <= rest  # another chunk follows at once
    # A writer that streams, or is killed, leaves 0 or about the largest number that fits.
    if stated == _WRAP - 1 or 0x7FFF0000 <= stated <= 0x80000000 or not (stated or is_empty):
        return Extent(start, 0, rest)
    return Extent(start, stated, rest if rest < stated else rest - (rest - stated) % _WRAP)


class Window:
    """The samples of a file, as a file of their own for libsndfile to read."""

    def __init__(self, file: Any, extent: Extent) -> None:
        self.file, self.extent, self.place = file, extent, 0

    def tell(self) -> int:
        return self.place

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.place = offset + (0, self.place, self.extent.held)[whence]
        return self.place

    def read(self, count: int) -> bytes:
        count = max(min(count, self.extent.held - self.place), 0)
        data = os.pread(self.file.fileno(), count, self.extent.start + self.place)
        self.place += len(data)
        return data
