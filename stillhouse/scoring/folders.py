"""Listing the samples in a folder of files, or in prepared data."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import torch
from PIL import Image
from torch import Tensor

from ..base import files, reading
from ..base.errors import UserError
from ..data.audio.manifest import MANIFESTS, read_manifest
from ..data.prepared import INDEX, PreparedImages, PreparedShards, is_prepared
from ..data.prepared_videos import PreparedVideos
from ..data.skips import some_of
from ..data.sources.media import PICTURES, SOUNDS, VIDEOS
from ..models.encoders import Encoders

Kind = Literal["clips", "sounds", "pictures"]  # in a tie the first wins, over its thumbnails
MEDIA = dict(zip(get_args(Kind), (VIDEOS, SOUNDS, PICTURES), strict=True))


@dataclass(frozen=True, slots=True)
class Sample:
    name: str  # its path from the folder
    path: Path  # its file, or its shard
    pixels: Callable[[], Tensor] | None = None  # reads a row of prepared data, as uint8


@dataclass
class Folder:
    path: Path
    samples: list[Sample]
    prepared: PreparedShards | None = None
    decoded: bool = False  # its pixels come out of a VAE
    others: list[Sample] = field(default_factory=list)  # media of the kinds that are not scored
    unreadable: dict[str, str] = field(default_factory=dict)  # the reasons, by name

    @property
    def readable(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.name not in self.unreadable]


def open_folders(fake: Path, real: Path, device: torch.device) -> tuple[Kind, Folder, Folder]:
    """List both folders, keeping the kind of sample of which they have the most in common."""
    ours, theirs = (_contents(path.expanduser(), device) for path in (fake, real))
    if not (shared := [kind for kind in MEDIA if kind in ours and kind in theirs]):
        raise UserError(
            f"{fake} holds {' and '.join(ours)}, but {real} holds {' and '.join(theirs)}. "
            "Both must hold the same kind."
        )
    kind = max(shared, key=lambda kind: min(len(side[kind].samples) for side in (ours, theirs)))
    for side in (ours, theirs):
        side[kind].others = [s for other in side if other != kind for s in side[other].samples]
    return kind, ours[kind], theirs[kind]


def _contents(path: Path, device: torch.device) -> dict[Kind, Folder]:
    if not path.is_dir():
        raise UserError(f"{path} {'is not a folder' if path.exists() else 'does not exist'}.")
    prepared = _prepared_kind(path)
    if prepared == "speech":
        raise UserError(f"{path} holds a codec's tokens. Name the folder of the recordings.")
    if prepared == "images":
        return {"pictures": _rows(PreparedImages(path), device)}
    if prepared == "videos":
        return {"clips": _rows(PreparedVideos(path), device)}
    found, paths = dict[Kind, Folder](), files.visible_files(path)
    for file in paths if prepared is None else ():
        if kind := _kind_of(file):
            sample = Sample(file.relative_to(path).as_posix(), file)
            found.setdefault(kind, Folder(path, [])).samples.append(sample)
    if not found and (manifests := [file for file in paths if file.name in MANIFESTS]):
        listed = sorted({each.path for file in manifests for each in read_manifest(file)})
        return {"sounds": Folder(path, [Sample(name, Path(name)) for name in listed])}
    if not found:
        held = f"It holds {some_of([file.name for file in paths])}." if paths else "It is empty."
        raise UserError(f"Found no picture, clip or sound in {path}. {held}")
    return found


def _prepared_kind(path: Path) -> str | None:
    """What `stillhouse prepare` wrote here, if anything. Other tools write a dataset.json too."""
    with suppress(UserError):
        index = reading.read_json(path / INDEX) if is_prepared(path) else None
        if isinstance(index, dict) and "format_version" in index:
            return index.get("kind")
    return None


def _kind_of(file: Path) -> Kind | None:
    if file.suffix.lower() == ".gif":
        with suppress(Exception), Image.open(file) as image:  # if damaged, it is named later
            return "clips" if getattr(image, "is_animated", False) else "pictures"
    return next((kind for kind, medium in MEDIA.items() if medium.has(file.name)), None)


def _rows(data: PreparedShards, device: torch.device) -> Folder:
    if not data.has_samples:
        raise UserError(f"{data.folder} holds only prompts, so nothing to score.")
    encoders = Encoders(data.encoders, device) if data.encoders else None

    def pixels(row: int) -> Tensor:
        x = data.read([row]).x
        x = encoders.decode(x.to(device)).cpu() if encoders else x
        return ((x[0] + 1) * 127.5).round().clamp(0, 255).byte()

    samples = [
        Sample(f"row {row}", shard, functools.partial(pixels, row))
        for shard, start, end in zip(data.paths, data.starts, data.starts[1:], strict=False)
        for row in range(start, end)
    ]
    return Folder(data.folder, samples, data, decoded=bool(encoders and encoders.has_vae))
