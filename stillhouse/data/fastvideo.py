"""FastVideo's Parquet files: a row for each clip, or for each prompt."""

import copy
import logging
import math
from collections import Counter
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..base import files
from ..base.errors import UserError
from .batch import Dataset, Rows
from .conditions import of_texts
from .parquet_rows import BufferedRows, ParquetRows, open_parquet, parquet_files

logger = logging.getLogger(__name__)

_LATENT, _TEXT = "vae_latent", "text_embedding"
_NAMED = 10  # skipped rows


class FastVideoRows(Dataset):
    """FastVideo's rows. Their latents are raw, and `statistics`, the VAE's, normalise them."""

    latent = True
    shape: tuple[int, ...] = ()

    def __init__(
        self, source: Path, frames: int | None, statistics: tuple[Tensor, Tensor] | None
    ) -> None:
        names = open_parquet(parquet_files(source)[0]).schema_arrow.names
        self.has_samples, self.statistics = f"{_LATENT}_bytes" in names, statistics
        tensors = [_TEXT, *[_LATENT] * self.has_samples]
        columns = [f"{name}_{part}" for name in tensors for part in ("bytes", "shape", "dtype")]
        self.rows = ParquetRows(source, [*columns, "caption"])
        if unused := [n for n in names if n.endswith("_bytes") and n not in columns]:
            logger.warning("In %s, these go unused: %s.", source, ", ".join(unused))
        self.kept = list(range(len(self.rows)))
        if self.has_samples:
            self._choose(frames)
        where, first = self.rows[self.kept[0]]
        self.text_width = _tensor(first, _TEXT, 2, where).shape[1]
        if self.has_samples and statistics and len(statistics[0]) != self.shape[0]:
            raise UserError(f"{where} has {self.shape[0]} channels, the VAE {len(statistics[0])}.")
        self.read([0])

    def _choose(self, frames: int | None) -> None:
        """Keep the rows of the commonest size, cut to the length that half reach or to `frames`."""
        shapes = [(where, tuple(s or ())) for where, s in self.rows.column(f"{_LATENT}_shape")]
        sizes = Counter(s[:1] + s[2:] for _, s in shapes if len(s) == 4)
        if not sizes:
            raise UserError(f"{shapes[0][0]}: {_LATENT} is {list(shapes[0][1])}, not [C, T, H, W].")
        channels, *size = common = sizes.most_common(1)[0][0]
        length = median_high(s[1] for _, s in shapes if s[:1] + s[2:] == common)
        self.shape = (channels, min(frames or length, length), *size)
        fits = [s[:1] + s[2:] == (channels, *size) and s[1] >= self.shape[1] for _, s in shapes]
        self.kept = [index for index, good in enumerate(fits) if good]
        skipped = [row for row, good in zip(shapes, fits, strict=True) if not good]
        for where, shape in skipped[:_NAMED]:
            logger.warning("Skipped %s: it is %s, not %s.", where, list(shape), list(self.shape))
        if len(skipped) > _NAMED:
            logger.warning("Skipped %d more rows of other shapes.", len(skipped) - _NAMED)

    def __len__(self) -> int:
        return len(self.kept)

    def read(self, indices: list[int]) -> Rows:
        examples = {index: self._example(index) for index in sorted(set(indices))}
        clips, texts = zip(*(examples[index] for index in indices), strict=True)
        return Rows(torch.stack(clips), of_texts(texts))

    def _example(self, index: int) -> tuple[Tensor, Tensor]:
        where, row = self.rows[self.kept[index]]
        text = _tensor(row, _TEXT, 2, where)
        if text.shape[1] != self.text_width:
            raise UserError(f"{where}: {_TEXT} is {text.shape[1]} wide, not {self.text_width}.")
        if not self.has_samples:
            return torch.empty(0), text
        clip = _tensor(row, _LATENT, 4, where)[:, : self.shape[1]]
        mean, deviation = self.statistics or (0, 1)
        return (clip - mean) / deviation, text

    def buffered(self, lanes: int) -> tuple[Dataset, np.ndarray]:
        reader = copy.copy(self)
        reader.rows = rows = BufferedRows(self.rows, lanes)
        return reader, rows.places()[self.kept]

    def captions(self, indices: list[int]) -> list[str]:
        return [str(self.rows[self.kept[index]][1]["caption"]) for index in indices]

    def fingerprint(self) -> str:
        return files.digest(self.rows.paths)


def _tensor(row: dict[str, Any], name: str, ndim: int, where: str) -> Tensor:
    """Decode a tensor from a row's bytes.

    The size of a value tells its type, since writers have stored float32 under other names.
    """
    data, shape = row[f"{name}_bytes"] or b"", row[f"{name}_shape"] or []
    half = torch.bfloat16 if "bfloat" in str(row[f"{name}_dtype"]) else torch.float16
    types = {2: half, 4: torch.float32, 8: torch.float64}
    dtype = next((t for size, t in types.items() if len(data) == size * math.prod(shape)), None)
    if dtype is None or len(shape) != ndim or not data:
        raise UserError(f"{where}: {name} has {len(data)} bytes for the shape {shape}.")
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape).float()
