"""Prepares a folder of pictures a shard at a time, so that a kill loses at most one shard."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.schema import plain
from ..base.tensors import write_tensors
from ..data.conditions import tensors_of
from ..data.picture_files import read_picture
from ..data.prepared import (
    INDEX,
    NULL,
    Index,
    Labels,
    ShardMetadata,
    read_metadata,
    shard_path,
    write_shard,
)
from ..data.sources import Labelled, find_labelled
from ..models.encoders import Encoders
from .folder import claim, fingerprint

logger = logging.getLogger(__name__)

SHARD_ROWS = 64


def prepare_images(
    source: Path,
    out: Path,
    size: int,
    pad: bool = False,
    labels: Labels | None = None,
    encoders: Encoders | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Index:
    """Prepare pictures, keeping the shards that exist. `progress` counts the source's files."""
    pictures, labels = find_labelled(source, labels)
    if encoders:
        encoders.latent_shape((3, size, size))
    classes = sorted({picture.text for picture in pictures}) if labels == "classes" else []
    index = Index(
        source=fingerprint(source, pictures),
        size=size,
        pad=pad,
        labels=labels,
        classes=tuple(classes),
        encoders=encoders.link if encoders else None,
        shard_rows=SHARD_ROWS,
    )
    claim(out, index, ["shard_", INDEX, NULL])
    writer = _Writer(source, pictures, index, encoders, progress)
    number = position = count = 0
    while position < len(pictures):
        path = shard_path(out, number)
        if path.exists():
            metadata = read_metadata(path)
            for message in metadata.skipped:
                logger.warning("%s", message)
        else:
            metadata = writer.write(path, position)
        number, position = number + 1, metadata.next
        count += len(metadata.captions)
        progress(position, len(pictures))
    if not count:
        (out / INDEX).unlink()
        raise UserError(f"None of the pictures in {source} could be read.")
    if encoders and not (out / NULL).exists():
        write_tensors(tensors_of(encoders.embed_one(encoders.empty_prompt), "text"), out / NULL, {})
    index = replace(index, count=count)
    files.write_json(out / INDEX, plain(index))
    return index


@dataclass
class _Writer:
    source: Path
    pictures: list[Labelled]
    index: Index
    encoders: Encoders | None
    progress: Callable[[int, int], None]

    def write(self, path: Path, position: int) -> ShardMetadata:
        """Write the shard that begins at `position`, unless it would be empty."""
        skipped: list[str] = []
        images, texts = [], []
        for place, image in self._readable(position, skipped):
            images.append(image)
            texts.append(self.pictures[place].text)
            if len(images) == self.index.shard_rows:
                break
        metadata = ShardMetadata(texts, skipped, next=position + len(images) + len(skipped))
        if images:
            write_shard(path, self._tensors(torch.stack(images), texts), metadata)
        return metadata

    def _readable(self, position: int, skipped: list[str]) -> Iterator[tuple[int, Tensor]]:
        for place in range(position, len(self.pictures)):
            path = self.pictures[place].path
            try:
                image = read_picture(path, self.index.size, self.index.pad)
            except Exception as error:  # Pillow's decoders raise many kinds
                reason = str(error).replace(repr(str(path)), "").strip()
                skipped.append(f"Skipped {path.relative_to(self.source)}: {reason}.")
                logger.warning("%s", skipped[-1])
            else:
                yield place, image
            self.progress(place, len(self.pictures))

    def _tensors(self, pixels: Tensor, texts: list[str]) -> dict[str, Tensor]:
        if not self.encoders:
            labels = [self.index.classes.index(text) for text in texts if self.index.classes]
            return {"pixels": pixels.contiguous(), "labels": torch.tensor(labels).long()}
        latents = self.encoders.encode(pixels * (2 / 255) - 1).cpu()
        tensors = {"latents": latents.contiguous()}
        for row, text in enumerate(texts):
            tensors |= tensors_of(self.encoders.embed_one(text), f"text.{row}")
        return tensors
