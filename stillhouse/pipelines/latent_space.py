"""Between what a dataset stores and what a model takes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..base.rng import send
from ..data.batch import Dataset, Rows, no_labels
from ..models.base import Takes
from ..models.encoders import Encoders


@dataclass(frozen=True)
class LatentSpace:
    """An encoder is used only for what the data does not hold encoded."""

    takes: Takes
    encoders: Encoders | None
    device: torch.device

    def inputs(self, examples: Dataset, rows: Rows) -> Rows:
        pixels = examples.has_samples and not examples.latent
        x = self.encoders.encode(rows.x) if pixels and self.encoders else rows.x
        return rows._replace(x=x, cond=self.conditions(examples, rows.cond))

    def conditions(self, examples: Dataset, cond: Tensor | list[str]) -> Tensor:
        """To a model of text, a class is its name. Labels stay on the CPU."""
        if self.takes == "nothing":
            return no_labels(len(cond))
        if isinstance(cond, Tensor) and (self.takes == "classes" or cond.ndim > 1):
            return cond
        assert self.encoders
        if isinstance(cond, Tensor):
            cond = [examples.classes[i] if examples.classes else "" for i in cond.tolist()]
        return self.encoders.embed(cond)

    def pixels(self, x: Tensor) -> Tensor:
        """A model's samples in [-1, 1]. With no VAE, they are taken as they are."""
        return (self.encoders.decode(x) if self.encoders else x).clamp(-1, 1)

    def real(self, examples: Dataset, indices: list[int]) -> Tensor:
        """Data that is stored as latents is seen through the VAE."""
        x = send(examples.read(indices).x, self.device)
        return self.pixels(x) if examples.latent else x
