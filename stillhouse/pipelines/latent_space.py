"""Converts between what a dataset stores and what a model takes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.condition import Condition
from ..base.finite import checked
from ..base.first_frame import EMBEDS, LATENTS, FirstFrame
from ..base.rng import send
from ..data.batch import Dataset, Rows
from ..models.base import Takes
from ..models.encoders import Encoders
from .first_frames import encode_first_frames


@dataclass(frozen=True)
class LatentSpace:
    """Encodes samples and conditions for a model, unless the data holds them encoded."""

    shape: tuple[int, ...]  # of a sample, as the model sees it
    takes: Takes
    encoders: Encoders | None
    device: torch.device
    bounded: bool = True  # decoded samples lie in [-1, 1]
    buckets: tuple[tuple[int, ...], ...] = ()  # if there are several shapes, all; `shape` is usual
    first_frame: FirstFrame | None = None  # if set, each clip's is a part of its condition

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.buckets or (self.shape,)

    def shape_of(self, examples: Dataset, index: int) -> tuple[int, ...]:
        """The shape of an example, as the model sees it."""
        if not self.buckets:
            return self.shape
        shape = examples.shape_of(index)
        return self.encoders.latent_shape(shape) if self.encoders and not examples.latent else shape

    def inputs(self, examples: Dataset, rows: Rows) -> Rows:
        """Encode a batch. Data that has only prompts gets zeros, which give the samples' shape."""
        x = rows.x
        if not examples.has_samples:
            x = torch.zeros((), device=self.device).expand(len(x), *self.shape)
        elif self.encoders and not examples.latent:
            x = self.encoders.encode(x)
        return rows._replace(x=x, cond=self.conditions(examples, rows))

    def conditions(self, examples: Dataset, rows: Rows) -> Condition:
        """The conditions of some rows, with their first frames if the model takes those."""
        cond, way = self._descriptions(examples, rows), self.first_frame
        if way and not way.as_channels and rows.x.shape[2] == 1:
            way = None  # given its only frame, a model would have nothing to learn
        if way is None:  # the data may have them, for another model
            own = {k: v for k, v in cond.tensors.items() if k not in (LATENTS, EMBEDS)}
            return Condition(len(cond), **own)
        if not self.lacks_first_frames(cond):
            return cond
        if examples.latent and not way.as_channels:  # a causal VAE encodes the first frame alone
            return cond.replace(**{LATENTS: rows.x[:, :, :1]})
        shape = tuple(rows.x.shape[1:])
        shape = (
            self.encoders.latent_shape(shape) if self.encoders and not examples.latent else shape
        )
        return cond.replace(**self.first_frames(examples, rows, shape))

    def lacks_first_frames(self, cond: Condition) -> bool:
        """Whether a stored condition lacks something that the model takes from a first frame."""
        way = self.first_frame
        return bool(way and (LATENTS not in cond or (way.embed_width and EMBEDS not in cond)))

    def first_frames(
        self, examples: Dataset, rows: Rows, shape: tuple[int, ...]
    ) -> dict[str, Tensor]:
        """Encode the first frames of some clips, for samples of `shape`. Latents are decoded."""
        assert self.first_frame
        first, vae = send(rows.x[:, :, :1], self.device), self.encoders and self.encoders.vae
        pixels = (self.decode(first) if examples.latent and vae else first)[:, :, 0]
        if (size := tuple(side * (vae.factor if vae else 1) for side in shape[2:])) != pixels.shape[
            2:
        ]:
            pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        return encode_first_frames(self.first_frame, self.encoders, pixels, shape[1])

    def _descriptions(self, examples: Dataset, rows: Rows) -> Condition:
        """The classes or texts of some rows. To a model of text, a class is its name."""
        cond = rows.cond
        if isinstance(cond, Condition):
            return cond
        if self.takes == "nothing":
            return Condition(len(rows.x))
        if isinstance(cond, Tensor) and self.takes == "classes":
            return Condition(label=cond)
        assert self.encoders
        if isinstance(cond, Tensor) and examples.classes:
            cond = [examples.classes[label] for label in cond.tolist()]
        return self.encoders.embed(cond if isinstance(cond, list) else [""] * len(rows.x))

    def decode(self, x: Tensor) -> Tensor:
        """Decode a model's samples. With no VAE, they are taken as they are."""
        x = checked(self.encoders.decode(checked(x)) if self.encoders else x)
        return x.clamp(-1, 1) if self.bounded else x

    def as_first_frame(self, x: Tensor) -> Tensor:
        """Decode latent clips, and encode their last picture alone, as a clip's first would be."""
        assert self.encoders
        return self.encoders.encode(self.encoders.decode(x)[:, :, -1:].clamp(-1, 1))

    def real(self, examples: Dataset, indices: list[int]) -> Tensor:
        """Read real samples on the device. Those that are stored as latents are decoded."""
        x = send(examples.read(indices).x, self.device)
        return self.decode(x) if examples.latent else x
