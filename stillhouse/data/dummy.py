"""A seeded pool of synthetic latents and conditions, for timing and for training without data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from ..base.condition import Condition
from .batch import Dataset, Rows


@dataclass
class Dummy(Dataset):
    count: int
    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    text_width: int = 0
    text_length: int = 0
    others: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # shapes, beside a text
    picture: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of an encoded one

    latent = True

    def __len__(self) -> int:
        return self.count

    def read(self, indices: list[int]) -> Rows:
        generators = [torch.Generator().manual_seed(index + 1) for index in indices]
        x = torch.stack([torch.randn(self.shape, generator=g) for g in generators])
        if self.text_width:
            return Rows(
                x, Condition.cat([self._with_picture(self._text(g), g) for g in generators])
            )
        return Rows(x, torch.tensor(indices) % max(len(self.classes), 1))

    def fingerprint(self) -> str:
        return f"dummy {self.count}"  # its shape follows from the config and the parents

    def embedded(self, prompt: str | None) -> Condition | None:
        if prompt is not None or not self.text_width:
            return None
        return self._text(torch.Generator().manual_seed(0))

    def _with_picture(self, cond: Condition, generator: torch.Generator) -> Condition:
        shapes = self.picture.items()
        return cond.replace(**{k: torch.randn(1, *each, generator=generator) for k, each in shapes})

    def _text(self, generator: torch.Generator) -> Condition:
        shapes = {"text": (self.text_length, self.text_width), **self.others}
        drawn = {name: torch.randn(1, *each, generator=generator) for name, each in shapes.items()}
        return Condition.of_text(drawn.pop("text")).replace(**drawn)
