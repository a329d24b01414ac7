"""A seeded pool of synthetic latents and conditions, for timing and for training without data."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .batch import Dataset, Rows, padded


@dataclass
class Dummy(Dataset):
    count: int
    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    text_width: int = 0
    text_length: int = 0

    latent = True

    def __len__(self) -> int:
        return self.count

    def read(self, indices: list[int]) -> Rows:
        generators = [torch.Generator().manual_seed(index + 1) for index in indices]
        x = torch.stack([torch.randn(self.shape, generator=g) for g in generators])
        if self.text_width:
            return Rows(x, padded([self._text(g) for g in generators]))
        return Rows(x, torch.tensor(indices) % max(len(self.classes), 1))

    def fingerprint(self) -> str:
        return f"dummy {self.count}"  # its shape follows from the config and the parents

    def embedded(self, prompt: str | None) -> Tensor | None:
        if prompt is not None or not self.text_width:
            return None
        return self._text(torch.Generator().manual_seed(0))

    def _text(self, generator: torch.Generator) -> Tensor:
        return torch.randn(self.text_length, self.text_width, generator=generator)
