"""Preparing pictures: as pixels, or as a model's latents."""

import functools
import logging
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ..base.errors import UserError
from ..data.buckets import Sides
from ..data.picture_files import read_picture
from ..data.prepared import FORMAT_VERSION, ONE_SHAPE_VERSION, Index
from ..data.sources.media import PICTURES, Choices
from ..data.sources.search import Found
from ..models.encoders import Encoders
from .folder import claim
from .prompts import SHARD_PROMPTS, media_or_prompts
from .shards import OWN, Pixels, Prepared, Progress, ShardWriter, each_apart, report_cropping

logger = logging.getLogger(__name__)

SHARD_ROWS = 64
_BLURRING_ZOOM = 2


def prepare_images(
    source: Path,
    out: Path,
    size: int | Sides,
    pad: bool = False,
    choices: Choices | None = None,
    encoders: Encoders | None = None,
    progress: Progress = lambda done, total: None,
    buckets: tuple[Sides, ...] = (),
    found: tuple[Found, bool] | None = None,
) -> Prepared:
    """Prepare pictures, keeping the shards that exist. `progress` counts the source's files.

    `size` is a square's side, or a height and a width. With `buckets`, each picture gets the
    nearest of those in shape.
    """
    items, prompts_only = found or media_or_prompts(source, PICTURES, out, choices or Choices())
    sides = (size, size) if isinstance(size, int) else size
    if encoders and not prompts_only:
        encoders.latent_shape((3, *sides))
    names = sorted({file.text for file in items.files}) if items.labels == "classes" else []
    squares = sides[0] == sides[1] and not (buckets or prompts_only)
    index = Index(
        format_version=ONE_SHAPE_VERSION if squares else FORMAT_VERSION,
        size=None if prompts_only else sides[0] if sides[0] == sides[1] else sides,
        buckets=buckets,
        pad=pad,
        labels=items.labels,
        classes=tuple(names),
        encoders=encoders.link if encoders else None,
        shard_rows=SHARD_PROMPTS if prompts_only else SHARD_ROWS,
    )
    if earlier := claim(out, source, index, OWN):  # new classes go last, so that labels stay
        index = replace(index, classes=tuple(dict.fromkeys([*earlier.classes, *names])))
    cropped, zooms = dict[str, float](), dict[str, float]()

    def read(path: Path, name: str) -> Tensor:
        pixels, cropped[name], zooms[name] = read_picture(path, buckets or [sides], pad)
        return pixels

    pack = functools.partial(_stacked, index.classes, encoders)
    if buckets:
        pack = functools.partial(each_apart, "picture", encoders)
    reader, rows = None if prompts_only else read, index.shard_rows
    writer = ShardWriter(source, out, items, reader, pack, encoders, rows, progress=progress)
    if not (done := writer.write(index, earlier)).kept:
        raise UserError(f"None of the pictures in {source} could be read.")
    report_cropping(cropped, PICTURES.noun)
    if small := [name for name, zoom in zooms.items() if zoom > _BLURRING_ZOOM]:
        worst = max(small, key=zooms.__getitem__)
        logger.info(
            "Enlarged %d small picture(s) more than %d times, and %s %.1f times.",
            *(len(small), _BLURRING_ZOOM, worst, zooms[worst]),
        )
    return done


def _stacked(
    classes: tuple[str, ...], encoders: Encoders | None, rows: Pixels
) -> dict[str, Tensor]:
    if not (pairs := list(rows)):
        return {}
    pixels = torch.stack([each for _, each in pairs])
    if encoders:
        return {"latents": encoders.encode(pixels * (2 / 255) - 1).cpu().contiguous()}
    labels = [classes.index(file.text) for file, _ in pairs if classes]
    return {"pixels": pixels.contiguous(), "labels": torch.tensor(labels).long()}
