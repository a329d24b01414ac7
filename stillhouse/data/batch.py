"""What a dataset gives, and what a solver's loss is given."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.links import Link
from ..base.once import once
from .buckets import Buckets

FORM = ("has_samples", "shape", "classes", "latent", "captioned", "text_width")  # of `Dataset`
_HASHED = 256  # examples, for the default fingerprint
# The `rows` of a micro-batch that repeats the first sample only to keep its rank in step with the
# others. Its loss counts for nothing. It is known by identity.
FILLER = range(1)


class Rows(NamedTuple):
    """A batch of examples, as a dataset reads them."""

    x: Tensor  # [B, ...]
    # Labels [B] among the dataset's `classes`, captions, a condition that is ready, or nothing.
    cond: Tensor | list[Any] | Condition | None = None
    noise: Tensor | None = None  # for data that comes with its own
    sigma: Tensor | None = None
    skipped: dict[str, str] | None = None  # files that a loader worker replaced, and why


@dataclass(frozen=True)
class Batch:
    """A micro-batch."""

    x: Tensor  # [B, ...]
    cond: Condition
    rows: range  # the samples' places in the global batch, which fix their randomness
    noise: Tensor | None = field(default=None, kw_only=True)
    sigma: Tensor | None = field(default=None, kw_only=True)


class Dataset:
    """A dataset that can be pickled for loader workers, and read many examples at a time."""

    shape: tuple[int, ...]  # with buckets, the commonest
    buckets: Buckets | None = None  # if the shapes differ; the examples of one read must share one
    endless = False  # its indices go on past its length, to new examples
    has_samples = True  # if not, `x` is empty, and only the conditions count
    latent = False  # `x` is in a model's own space, and not pixels in [-1, 1]
    classes: tuple[str, ...] = ()  # if `cond` holds labels
    captioned = False  # if it holds captions
    text_width = 0  # if it holds embedded texts
    encoders: Link | None = None  # that made its latents and embedded texts, where it says
    negative_prompt: str | None = None
    fps: float | None = None

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, indices: list[int]) -> Rows:
        raise NotImplementedError

    def draw(self, indices: list[int], keys: Sequence[object]) -> Rows:
        """Read examples for training. Each key picks one of an example's several captions."""
        return self.read(indices)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.buckets.shapes if self.buckets else (self.shape,)

    def shape_of(self, index: int) -> tuple[int, ...]:
        return self.buckets[index] if self.buckets else self.shape

    def report(self, skipped: Mapping[str, str]) -> None:
        """Log a batch's `skipped` files, in the process that has the run's log."""

    def fingerprint(self) -> str:
        """A text that changes with the content. By default, a hash of some of the examples."""
        rows = self.read(fixed_order(len(self))[:_HASHED].tolist())
        parts = rows.cond.tensors.values() if isinstance(rows.cond, Condition) else [rows.cond]
        digest = hashlib.sha256(repr((len(self), self.classes)).encode())
        for part in (rows.x, *parts):
            digest.update(
                part.double().numpy().tobytes()
                if isinstance(part, Tensor)
                else ascii(part).encode()
            )
        return digest.hexdigest()

    def captions(self, indices: list[int]) -> list[str]:
        """The captions of some examples, which label the rows of a preview."""
        cond = self.read(indices).cond if self.captioned else None
        return cond if isinstance(cond, list) else [""] * len(indices)

    def embedded(self, prompt: str | None) -> Condition | None:
        """The encoded negative prompt, or for None the empty one, if the data brings it."""
        return None

    def buffered(self, lanes: int) -> "tuple[Dataset, np.ndarray] | None":
        """For data stored in groups: a reader of `lanes` groups at a time, for training.

        With it come each example's group and its piece of that, [N, 2]. See `in_lanes`.
        """
        return None

    def subset(self, indices: list[int]) -> "Dataset":
        return View(self, torch.tensor(indices))

    def spread(self, count: int | None) -> "Dataset":
        """Take at most `count` examples: a fixed random choice, since files are often sorted."""
        if count is None or count >= len(self):
            return self
        return self.subset(fixed_order(len(self))[:count].tolist())


def fixed_order(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))


def partners(count: int) -> dict[int, int]:
    """Pair each of range(count) with another, always in the same way, for a control."""
    order = fixed_order(count).tolist()
    return dict(zip(order, order[1:] + order[:1], strict=True))


def as_it_is(batch: Any) -> Any:
    """Leave a batch as it is, in place of a DataLoader's collation."""
    return batch


class View(Dataset):
    """Some of another dataset's examples.

    With `fixed_noise`, the one at index i there always has the noise, and then the uniform sigma,
    that torch draws from the seed i.
    """

    def __init__(self, source: Dataset, indices: Tensor, fixed_noise: bool = False) -> None:
        self.source, self.indices, self.fixed_noise = source, indices, fixed_noise
        for name in (*FORM, "encoders", "negative_prompt", "fps"):
            setattr(self, name, getattr(source, name))
        self.buckets = source.buckets and source.buckets.subset(indices.numpy())

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, indices: list[int]) -> Rows:
        return self.draw(indices, [None] * len(indices))

    def draw(self, indices: list[int], keys: Sequence[object]) -> Rows:
        chosen = self.indices[indices].tolist()
        rows = self.source.draw(chosen, keys)
        if not self.fixed_noise:
            return rows
        generators = [torch.Generator().manual_seed(index) for index in chosen]
        noise = torch.stack([torch.randn(rows.x.shape[1:], generator=g) for g in generators])
        sigma = torch.stack([torch.rand((), generator=g) for g in generators])
        return rows._replace(noise=noise, sigma=sigma)

    def fingerprint(self) -> str:
        return f"{len(self)} of {once(self.source.fingerprint)}"

    def captions(self, indices: list[int]) -> list[str]:
        return self.source.captions(self.indices[indices].tolist())

    def embedded(self, prompt: str | None) -> Condition | None:
        return self.source.embedded(prompt)

    def buffered(self, lanes: int) -> tuple[Dataset, np.ndarray] | None:
        if not (found := self.source.buffered(lanes)):
            return None
        return View(found[0], self.indices, self.fixed_noise), found[1][self.indices.numpy()]


def overlap(a: Dataset, b: Dataset) -> bool:
    """Whether two datasets have an example in common, as views of one source."""

    def unwrapped(data: Dataset) -> tuple[Dataset, Tensor]:
        indices = torch.arange(len(data))
        while isinstance(data, View):
            indices = data.indices[indices]
            data = data.source
        return data, indices

    (source, ours), (other, theirs) = unwrapped(a), unwrapped(b)
    return source is other and bool(torch.isin(theirs, ours).any())


def no_labels(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.int64)
