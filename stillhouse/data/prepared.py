"""The folder that `stillhouse prepare images` writes: `dataset.json` and shards of equal size."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..base import files, reading
from ..base.condition import Condition
from ..base.errors import UserError
from ..base.links import Link
from ..base.schema import Count, Natural, parse
from ..base.tensors import write_tensors
from .batch import Dataset, Rows, no_labels
from .conditions import read_condition
from .shards import open_shard

T = TypeVar("T")

FORMAT_VERSION = 1
INDEX = "dataset.json"
NULL = "null.safetensors"  # `text`, the embedded empty prompt; for videos, perhaps `negative`

Labels = Literal["classes", "captions", "none"]


@dataclass(frozen=True, kw_only=True)
class Index:
    format_version: int = FORMAT_VERSION
    kind: Literal["images"] = "images"
    source: str  # a fingerprint of the files and captions that it is made from
    size: Count  # in pixels
    pad: bool
    labels: Labels
    classes: tuple[str, ...]
    encoders: Link | None  # if set, the shards hold latents and embedded texts
    shard_rows: Count
    count: Natural | None = None  # None until it is complete


class ShardMetadata(NamedTuple):
    """A shard's metadata."""

    captions: list[str]  # or the names of classes
    skipped: list[str]  # a message for each file that could not be read
    next: int  # the place in the source where the next shard begins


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
    """A shard's file. It holds `pixels` or `latents`, perhaps `labels`, and any `text.ROW`."""
    return folder / f"shard_{number:06d}.safetensors"


def write_shard(path: Path, tensors: dict[str, Tensor], metadata: ShardMetadata) -> None:
    header = {"notes": json.dumps(metadata._asdict())}  # several keys would have no order
    write_tensors(tensors, path, header)


def read_metadata(path: Path) -> ShardMetadata:
    with open_shard(path) as shard:
        return ShardMetadata(**json.loads(shard.metadata()["notes"]))


class PreparedImages(Dataset):
    """Prepared images. Each read opens its shards anew, so memory does not grow with the data."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.index = folder, read_index(folder, Index)
        if self.index.count is None:
            raise UserError(f"{folder} is unfinished. Run the same `stillhouse prepare` again.")
        self.count, self.encoders = self.index.count, self.index.encoders
        self.latent, self.classes = self.index.encoders is not None, self.index.classes
        self._x = "latents" if self.latent else "pixels"
        with open_shard(shard_path(folder, 0)) as shard:
            self.shape = tuple(shard.get_slice(self._x).get_shape()[1:])
            if self.latent:
                self.text_width = shard.get_slice("text.0").get_shape()[1]
        self.captioned = self.index.labels == "captions" and not self.latent

    def __len__(self) -> int:
        return self.count

    def read(self, indices: list[int]) -> Rows:
        xs, texts, labels = [], [], []
        for index in indices:
            number, row = divmod(index, self.index.shard_rows)
            with open_shard(shard_path(self.folder, number)) as shard:
                xs.append(shard.get_slice(self._x)[row].clone())
                if self.latent:
                    texts.append(read_condition(shard, f"text.{row}"))
                elif self.classes:
                    labels.append(shard.get_slice("labels")[row].clone())
        if self.latent:
            return Rows(torch.stack(xs).float(), Condition.cat(texts))
        pixels = torch.stack(xs) * (2 / 255) - 1
        if self.captioned:
            return Rows(pixels, self.captions(indices))
        return Rows(pixels, torch.stack(labels) if labels else no_labels(len(indices)))

    def captions(self, indices: list[int]) -> list[str]:
        places = (divmod(index, self.index.shard_rows) for index in indices)
        return [read_metadata(shard_path(self.folder, n)).captions[row] for n, row in places]

    def fingerprint(self) -> str:
        shards = range(-(-self.count // self.index.shard_rows))
        paths = [shard_path(self.folder, number) for number in shards]
        for path in paths:
            if not path.is_file():
                raise UserError(f"{path} is missing. Run `stillhouse prepare` again.")
        return files.digest(paths)

    def embedded(self, prompt: str | None) -> Condition | None:
        if prompt is not None or not self.latent:
            return None
        with open_shard(self.folder / NULL) as file:
            return read_condition(file, "text")
