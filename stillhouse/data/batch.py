"""What a dataset gives, and what a solver's loss is given."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..base.links import Link

FORM = ("has_samples", "shape", "classes", "latent", "captioned", "text_width")  # of `Dataset`


class Rows(NamedTuple):
    """Some examples. Datasets give captions as strings, which are embedded before a model."""

    x: Tensor  # [B, ...]
    cond: Tensor | list[Any]
    noise: Tensor | None = None  # for data that comes with its own
    sigma: Tensor | None = None
    melody: Tensor | None = None


@dataclass(frozen=True)
class Batch:
    """A micro-batch."""

    x: Tensor  # [B, ...]
    cond: Tensor  # [B, ...]
    rows: range  # the samples' places in the global batch, which fix their randomness
    noise: Tensor | None = field(default=None, kw_only=True)
    sigma: Tensor | None = field(default=None, kw_only=True)
    melody: Tensor | None = field(default=None, kw_only=True)


class Dataset:
    """A dataset that can be pickled for loader workers, and read many examples at a time."""

    shape: tuple[int, ...]
    endless = False  # its indices go on past its length, to new examples
    has_samples = True  # if not, `x` is empty, and only the conditions count
    latent = False  # `x` is in a model's own space, and not pixels in [-1, 1]
    # `cond` is one of: a label among `classes`, a caption, an embedded text, or zeros.
    classes: tuple[str, ...] = ()
    captioned = False
    text_width = 0
    encoders: Link | None = None  # that made its latents and embedded texts, where it says
    negative_prompt: str | None = None
    fps: float | None = None

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, indices: list[int]) -> Rows:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Changes with the content."""
        raise NotImplementedError

    def captions(self, indices: list[int]) -> list[str]:
        """For the rows of a picture."""
        return [""] * len(indices)

    def embedded(self, prompt: str | None) -> Tensor | None:
        """[L, D] of a negative prompt, or for None of the empty one, if the data brings it."""
        return None

    def subset(self, indices: list[int]) -> "Dataset":
        return View(self, torch.tensor(indices))

    def spread(self, count: int | None) -> "Dataset":
        """At most `count` examples: a fixed random choice, since files are often sorted."""
        if count is None or count >= len(self):
            return self
        return self.subset(fixed_order(len(self))[:count].tolist())


def fixed_order(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))


def partners(count: int) -> dict[int, int]:
    """For a control: another of range(count) for each, always the same."""
    order = fixed_order(count).tolist()
    return dict(zip(order, order[1:] + order[:1], strict=True))


def as_it_is(batch: Any) -> Any:
    """In place of a DataLoader's collation."""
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

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, indices: list[int]) -> Rows:
        chosen = self.indices[indices].tolist()
        rows = self.source.read(chosen)
        if not self.fixed_noise:
            return rows
        generators = [torch.Generator().manual_seed(index) for index in chosen]
        noise = torch.stack([torch.randn(self.shape, generator=g) for g in generators])
        sigma = torch.stack([torch.rand((), generator=g) for g in generators])
        return rows._replace(noise=noise, sigma=sigma)

    def fingerprint(self) -> str:
        return f"{len(self)} of {self.source.fingerprint()}"

    def captions(self, indices: list[int]) -> list[str]:
        return self.source.captions(self.indices[indices].tolist())

    def embedded(self, prompt: str | None) -> Tensor | None:
        return self.source.embedded(prompt)


def padded(texts: list[Tensor]) -> Tensor:
    """Embedded texts, each [L, D], as one batch with rows of zeros after the shorter ones."""
    return torch.nn.utils.rnn.pad_sequence([text.float() for text in texts], batch_first=True)


def no_labels(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.int64)
