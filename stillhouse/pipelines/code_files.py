"""The file of a recording's codes, which `stillhouse encode` writes.

It has `MAGIC`, the length of a header in 4 bytes, that header as JSON, and then the codes: a frame
at a time, each code in the fewest bits that hold it, the highest first.
"""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..base import files, reading
from ..base.errors import UserError
from ..base.schema import Count, Natural, parse, plain

FORMAT_VERSION = 1
MAGIC = b"STILLHOUSE CODES"
_MOST_HEADER_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Header:
    format_version: int = FORMAT_VERSION
    codec: str  # its name, for people
    digest: str  # of its weights
    sample_rate: Count
    channels: Count
    hop: Count
    streams: Count  # codes in a frame
    bits: Count  # in a code
    samples: Natural = 0
    crc32: Natural = 0  # of the packed codes

    @property
    def frames(self) -> int:
        return -(-self.samples // self.hop)


def write_codes(path: Path, header: Header, pieces: Iterable[tuple[Tensor, int]]) -> Header:
    """Write successive codes [streams, frames], each with its number of samples."""

    def text(own: Header) -> bytes:
        return json.dumps(plain(own), separators=(",", ":")).encode()

    room = len(text(replace(header, samples=1 << 48, crc32=1 << 32)))  # they are known last
    spare, samples, crc = np.zeros(0, np.uint8), 0, 0
    with files.replacing(path) as partial, partial.open("wb") as file:
        file.write(MAGIC + room.to_bytes(4, "big") + bytes(room))
        for codes, length in pieces:
            digits = codes.T.numpy()[..., None] >> np.arange(header.bits)[::-1] & 1
            bits = np.concatenate([spare, digits.astype(np.uint8).ravel()])
            whole, spare = np.split(bits, [len(bits) // 8 * 8])
            file.write(packed := np.packbits(whole).tobytes())
            samples, crc = samples + length, zlib.crc32(packed, crc)
        file.write(packed := np.packbits(spare).tobytes())
        header = replace(header, samples=samples, crc32=zlib.crc32(packed, crc))
        file.seek(len(MAGIC) + 4)
        file.write(text(header).ljust(room))
    return header


@dataclass(frozen=True)
class CodeFile:
    path: Path
    header: Header
    start: int  # of the codes, in bytes

    @classmethod
    def open(cls, path: Path) -> "CodeFile":
        """Read the header, and check that the codes are all there and unchanged."""
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise UserError(f"{path} is not a file of codes from `stillhouse encode`.")
            size = min(int.from_bytes(file.read(4), "big"), _MOST_HEADER_BYTES)
            try:
                data = json.loads(file.read(size))
            except (ValueError, RecursionError):
                raise UserError(f"{path} is damaged: its header cannot be read.") from None
            reading.check_version(path, data, FORMAT_VERSION)
            header, start, crc = parse(Header, data, f"{path}:"), file.tell(), 0
            while block := file.read(_BLOCK_BYTES):
                crc = zlib.crc32(block, crc)
            wanted = -(-header.frames * header.streams * header.bits // 8)
            if (held := file.tell() - start) < wanted:
                raise UserError(f"{path} is cut short: it has {held} of {wanted} bytes of codes.")
            if held > wanted or crc != header.crc32:
                raise UserError(f"{path} is damaged: its codes are not those that were written.")
        return cls(path, header, start)

    def read(self, first: int, count: int) -> Tensor:
        """Read the codes [streams, frames] from the frame `first` on. There may be fewer."""
        h = self.header
        count = max(min(count, h.frames - first), 0)
        (offset, skip), size = divmod(first * h.streams * h.bits, 8), count * h.streams * h.bits
        packed = np.fromfile(
            self.path, np.uint8, -(-(skip + size) // 8), offset=self.start + offset
        )
        bits = np.unpackbits(packed)[skip : skip + size].reshape(count, h.streams, h.bits)
        return torch.from_numpy(bits @ (1 << np.arange(h.bits)[::-1])).T
