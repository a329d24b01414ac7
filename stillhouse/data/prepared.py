"""The folder that `stillhouse prepare images` writes: `dataset.json` and numbered shards."""

import bisect
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from ..base import files, reading
from ..base.condition import Condition
from ..base.errors import UserError
from ..base.links import Link
from ..base.rng import seed_from
from ..base.schema import Count, Natural, parse
from ..base.tensors import write_tensors
from .batch import Dataset, Rows
from .buckets import Buckets, Shape
from .conditions import read_condition
from .shards import open_shard

T = TypeVar("T")

FORMAT_VERSION = 3
ONE_SHAPE_VERSION = 2  # is written for squares, and for clips of one shape
INDEX = "dataset.json"
NULL = "null.safetensors"  # `text`, the embedded empty prompt; for videos, perhaps `negative`

Labels = Literal["classes", "captions", "none"]


@dataclass(frozen=True, kw_only=True)
class Index:
    format_version: int = FORMAT_VERSION
    kind: Literal["images"] = "images"
    source: str | None = None  # in version 1, a fingerprint of the files and their captions
    size: Count | tuple[Count, Count] | None  # a square's side, or height and width; None: prompts
    buckets: tuple[tuple[Count, Count], ...] = ()  # the heights and widths that pictures may get
    pad: bool
    labels: Labels
    classes: tuple[str, ...]
    encoders: Link | None  # if set, the shards hold latents and embedded texts
    shard_rows: Count
    count: Natural | None = None  # in version 1, whose shards are full; None until it is complete
    shards: Natural = 0
    held_out: tuple[
        Literal["valid", "test"], ...
    ] = ()  # splits, in prepared folders of those names


class ShardMetadata(NamedTuple):
    """A shard's metadata."""

    captions: list[str]  # or the names of classes
    skipped: list[str]  # a message for each file that could not be read
    next: int  # the place in the source where the next shard begins
    others: dict[str, list[str]] | None = None  # the further captions of some rows, by number
    sizes: list[list[int]] | None = None  # with buckets, each row's in pixels

    def choice(self, row: int, key: object) -> tuple[int, str]:
        """Draw one of a row's captions, with its number. With no `key`, it is the first."""
        texts = [self.captions[row], *(self.others or {}).get(str(row), ())]
        number = 0 if key is None else seed_from("caption", key) % len(texts)
        return number, texts[number]


def is_prepared(folder: Path) -> bool:
    return (folder / INDEX).is_file()


def read_index(folder: Path, schema: type[T]) -> T:
    kind = getattr(schema, "kind")  # noqa: B009 (each schema's default)
    if not is_prepared(folder):
        raise UserError(
            f"{folder} is not prepared data: it has no {INDEX}. Make it with "
            f"`stillhouse prepare {kind} SOURCE OUT`, and name OUT."
        )
    data = reading.read_json(folder / INDEX)
    reading.check_version(folder / INDEX, data, getattr(schema, "format_version"))  # noqa: B009
    if (found := data.get("kind", kind)) != kind:
        raise UserError(
            f"{folder} holds prepared {found}, which are for dset={found}, and not {kind}."
        )
    return parse(schema, data, f"{INDEX}:")


def shard_path(folder: Path, number: int) -> Path:
    """A shard's file. It holds the samples, perhaps `labels`, and any `text.ROW`."""
    return folder / f"shard_{number:06d}.safetensors"


def split_folder(folder: Path, split: str) -> Path:
    return folder if split == "train" else folder / split


def text_key(row: int, choice: int) -> str:
    """The name in a shard of a row's encoded caption. Its further ones are `text.ROW.1` and on."""
    return f"text.{row}.{choice}" if choice else f"text.{row}"


def write_shard(path: Path, tensors: dict[str, Tensor], metadata: ShardMetadata) -> None:
    optional = ShardMetadata._field_defaults
    notes = {k: value for k, value in metadata._asdict().items() if value or k not in optional}
    write_tensors(tensors, path, {"notes": json.dumps(notes)})  # several keys would have no order


def read_metadata(path: Path) -> ShardMetadata:
    with open_shard(path) as shard:
        return _metadata(shard)


def _metadata(shard: Any) -> ShardMetadata:
    return ShardMetadata(**json.loads(shard.metadata()["notes"]))


class PreparedShards(Dataset):
    """Prepared pictures or clips. Each read opens its shards anew, so memory does not grow."""

    def __init__(self, folder: Path, shards: int, encoders: Link | None) -> None:
        self.folder, self.encoders, self.latent = folder, encoders, encoders is not None
        self.paths = [shard_path(folder, number) for number in range(max(shards, 1))]
        needed = [*self.paths, *[folder / NULL] * self.latent]
        if missing := [path.name for path in needed if not path.is_file()]:
            raise UserError(
                f"{folder} is unfinished: it lacks {len(missing)} files, such as {missing[0]}. "
                "Run the same `stillhouse prepare` again, for any --part."
            )
        counts, sizes = [], list[Shape]()
        for metadata in map(read_metadata, self.paths):
            counts.append(len(metadata.captions))
            sizes += map(tuple, metadata.sizes or ())
        self.starts = [0, *itertools.accumulate(counts)]
        if not len(self):
            raise UserError(f"{folder} holds nothing: all of its files were skipped.")
        self._measure(Buckets.of(sizes) if sizes else None)

    def _measure(self, sizes: Buckets | None) -> None:
        """Read the shapes as they are stored, from an example of each size in pixels."""

        def shape(index: int) -> Shape:
            path, row = self._place(index)
            with open_shard(path) as shard:
                return tuple(self._sample(shard, row).shape)

        self.shape = shape(0) if self.has_samples else ()
        if sizes:  # clips that are cut to one length may share a shape
            stored = Buckets.of([shape(int(own[0])) for own in sizes.members().values()])
            self.buckets = stored.subset(sizes.numbers)
            self.shape = self.buckets.commonest()

    def __len__(self) -> int:
        return self.starts[-1]

    def _place(self, index: int) -> tuple[Path, int]:
        number = bisect.bisect_right(self.starts, index) - 1
        return self.paths[number], index - self.starts[number]

    def _sample(self, shard: Any, row: int) -> Tensor:
        """A row's latents, or its uint8 pixels."""
        raise NotImplementedError

    def read(self, indices: list[int]) -> Rows:
        return self.draw(indices, [None] * len(indices))

    def draw(self, indices: list[int], keys: Sequence[object]) -> Rows:
        xs, conds = [], list[Any]()
        for (path, row), key in zip(map(self._place, indices), keys, strict=True):
            with open_shard(path) as shard:
                xs.append(self._sample(shard, row).clone())
                choice, caption = _metadata(shard).choice(row, key)
                conds.append(self._condition(shard, row, choice) if self.latent else caption)
        if self.latent:
            return Rows(torch.stack(xs).float(), Condition.cat(conds))
        return Rows(
            torch.stack(xs) * (2 / 255) - 1, conds if self.captioned else self._labels(conds)
        )

    def _condition(self, shard: Any, row: int, choice: int) -> Condition:
        """A row's encoded condition, with one of its captions."""
        return read_condition(shard, text_key(row, choice))

    def _labels(self, names: list[str]) -> Tensor:
        return torch.tensor([self.classes.index(name) if self.classes else 0 for name in names])

    def captions(self, indices: list[int]) -> list[str]:
        return [read_metadata(path).captions[row] for path, row in map(self._place, indices)]

    def fingerprint(self) -> str:
        return files.digest(self.paths)

    def embedded(self, prompt: str | None) -> Condition | None:
        if not self.latent or prompt not in (None, self.negative_prompt):
            return None
        with open_shard(self.folder / NULL) as file:
            return read_condition(file, "text" if prompt is None else "negative")


class PreparedImages(PreparedShards):
    """Prepared pictures. A shard holds `pixels` or `latents`, or with buckets `picture.ROW`."""

    def __init__(self, folder: Path) -> None:
        self.index = index = read_index(folder, Index)
        if index.format_version == 1 and index.count is None:
            raise UserError(f"{folder} is unfinished. Run the same `stillhouse prepare` again.")
        self.has_samples = bool(index.size)
        super().__init__(
            folder, index.shards or -(-(index.count or 0) // index.shard_rows), index.encoders
        )
        self.classes, self.captioned = index.classes, index.labels == "captions" and not self.latent
        cond = self.read([0]).cond
        self.text_width = cond["text"].shape[-1] if isinstance(cond, Condition) else 0

    def _sample(self, shard: Any, row: int) -> Tensor:
        if not self.has_samples:
            return torch.empty(0)
        if self.index.buckets:
            return cast(Tensor, shard.get_tensor(f"picture.{row}"))
        return cast(Tensor, shard.get_slice("latents" if self.latent else "pixels")[row])
