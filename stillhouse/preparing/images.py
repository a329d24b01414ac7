"""Preparing pictures: squares of pixels, or a model's latents."""

import functools
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ..base.errors import UserError
from ..data.picture_files import read_picture
from ..data.prepared import Index
from ..data.sources.media import PICTURES, Choices
from ..data.sources.search import find_media
from ..models.encoders import Encoders
from .folder import claim
from .shards import OWN, Pixels, Prepared, Progress, ShardWriter, report_cropping

SHARD_ROWS = 64


def prepare_images(
    source: Path,
    out: Path,
    size: int,
    pad: bool = False,
    choices: Choices | None = None,
    encoders: Encoders | None = None,
    progress: Progress = lambda done, total: None,
) -> Prepared:
    """Prepare pictures, keeping the shards that exist. `progress` counts the source's files."""
    found, cropped = find_media(source, PICTURES, choices, out), dict[str, float]()
    if encoders:
        encoders.latent_shape((3, size, size))
    names = sorted({file.text for file in found.files}) if found.labels == "classes" else []
    index = Index(
        size=size,
        pad=pad,
        labels=found.labels,
        classes=tuple(names),
        encoders=encoders.link if encoders else None,
        shard_rows=SHARD_ROWS,
    )
    if earlier := claim(out, source, index, OWN):  # new classes go last, so that labels stay
        index = replace(index, classes=tuple(dict.fromkeys([*earlier.classes, *names])))

    def read(path: Path, name: str) -> Tensor:
        pixels, cropped[name] = read_picture(path, size, pad)
        return pixels

    pack = functools.partial(_tensors, index.classes, encoders)
    writer = ShardWriter(source, out, found, read, pack, encoders, SHARD_ROWS, progress=progress)
    if not (done := writer.write(index, earlier)).kept:
        raise UserError(f"None of the pictures in {source} could be read.")
    report_cropping(cropped, PICTURES.noun)
    return done


def _tensors(
    classes: tuple[str, ...], encoders: Encoders | None, rows: Pixels
) -> dict[str, Tensor]:
    if not (pairs := list(rows)):
        return {}
    pixels = torch.stack([each for _, each in pairs])
    if encoders:
        return {"latents": encoders.encode(pixels * (2 / 255) - 1).cpu().contiguous()}
    labels = [classes.index(file.text) for file, _ in pairs if classes]
    return {"pixels": pixels.contiguous(), "labels": torch.tensor(labels).long()}
