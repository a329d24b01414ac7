"""Ready-made training pairs in Parquet files, each cell a pickled tensor.

A pair (x, velocity) at sigma is the path's point between x - sigma velocity and
x + (1 - sigma) velocity, so it is handed on as data with noise of its own.
"""

import math
from pathlib import Path

import torch
from einops import rearrange
from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.tensors import unpickle_tensor
from .batch import Dataset, Rows
from .conditions import of_texts
from .parquet_rows import ParquetRows

COLUMNS = ("hidden_states", "training_target", "timestep", "encoder_hidden_states")

_CHECKED = 64  # rows that are read before training; the rest are checked as they come


class ParquetPairs(Dataset):
    latent = True

    def __init__(
        self, source: Path, size: tuple[int, int] | None, timestep_scale: float | None
    ) -> None:
        """Open the pairs. `size` is the latents' height and width, twice the tokens' if packed."""
        self.rows = ParquetRows(source, COLUMNS)
        where, (x, _, _, text) = self._cells(0)
        self.tokens, self.text_width = x.shape, text.shape[1]
        self.patch = 2 if x.shape[1] % 4 == 0 else 1
        height, width = size or [math.isqrt(len(x)) * self.patch] * 2
        if height * width != len(x) * self.patch**2 or height % self.patch or width % self.patch:
            raise UserError(
                f"{where} has {len(x)} tokens, which do not make {height}x{width} latents in "
                f"patches of {self.patch}. Set dataset.latent_size=[HEIGHT,WIDTH]."
            )
        self.shape = (x.shape[1] // self.patch**2, height, width)
        first_rows = range(min(len(self), _CHECKED))
        highest = max(float(self._cells(index)[1][2]) for index in first_rows)
        self.timestep_scale = timestep_scale or (1000.0 if highest > 1 else 1.0)
        for index in first_rows:
            self._example(index)

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, indices: list[int]) -> Rows:
        examples = {index: self._example(index) for index in sorted(set(indices))}
        *pairs, texts = zip(*(examples[index] for index in indices), strict=True)
        x, velocity, sigma = map(torch.stack, pairs)
        pattern, p = "b (h w) (c p q) -> b c (h p) (w q)", self.patch
        x, velocity = (rearrange(t, pattern, h=self.shape[1] // p, p=p, q=p) for t in (x, velocity))
        data = x - sigma.view(-1, 1, 1, 1) * velocity
        return Rows(data, of_texts(texts), data + velocity, sigma)

    def fingerprint(self) -> str:
        return files.digest(self.rows.paths)

    def _example(self, index: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        where, (x, velocity, timestep, text) = self._cells(index)
        if not self.tokens == x.shape == velocity.shape or text.shape[1] != self.text_width:
            raise UserError(
                f"{where} has the shapes {[list(t.shape) for t in (x, velocity, text)]}, but the "
                f"first row has tokens {list(self.tokens)} and a text {self.text_width} wide."
            )
        if not 0 <= timestep <= self.timestep_scale:
            raise UserError(
                f"{where} has the timestep {float(timestep):g}, outside 0 to "
                f"{self.timestep_scale:g}. Set dataset.timestep_scale."
            )
        return x, velocity, timestep / self.timestep_scale, text

    def _cells(self, index: int) -> tuple[str, list[Tensor]]:
        where, record = self.rows[index]
        return where, [_tensor(record[column], column, where) for column in COLUMNS]


def _tensor(cell: object, column: str, where: str) -> Tensor:
    try:
        if not isinstance(cell, bytes):
            raise ValueError(f"it is a {type(cell).__name__}")
        tensor = unpickle_tensor(cell).float()
    except ValueError as error:
        raise UserError(f"Refusing {where}: {column} is not a pickled tensor ({error}).") from None
    if column == "timestep" and tensor.numel() == 1:
        return tensor.reshape(())
    tensor = tensor.squeeze(0) if tensor.ndim == 3 else tensor
    if column == "timestep" or tensor.ndim != 2 or not tensor.numel():
        wanted = "one number" if column == "timestep" else "[1, length, width]"
        raise UserError(f"In {where}, {column} is {list(tensor.shape)}, and must be {wanted}.")
    return tensor
