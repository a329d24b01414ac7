"""Prepares clips or prompts. Jobs share out the shards, and a kill loses at most one shard."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from ..base.errors import UserError
from ..base.extras import need
from ..base.tensors import write_tensors
from ..data.conditions import tensors_of
from ..data.prepared import (
    INDEX,
    NULL,
    Labels,
    ShardMetadata,
    read_metadata,
    shard_path,
    write_shard,
)
from ..data.prepared_videos import VideoIndex
from ..data.prompts import read_captions
from ..data.sources import VIDEOS, Labelled, find_labelled
from ..data.video_files import read_clip
from ..models.encoders import Encoders
from .folder import claim, fingerprint

logger = logging.getLogger(__name__)

SHARD_CLIPS = 16
SHARD_PROMPTS = 256


@dataclass(frozen=True)
class Prepared:
    """The result of one preparing job, which counts the shards that it found already written."""

    index: VideoIndex
    kept: int
    skipped: int


def prepare_videos(
    source: Path,
    out: Path,
    size: tuple[int, int, int],
    fps: float,
    pad: bool = False,
    labels: Labels | None = None,
    encoders: Encoders | None = None,
    negative_prompt: str | None = None,
    part: tuple[int, int] = (0, 1),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Prepared:
    """Prepare clips of `size`: frames, height, width. `part` is this job's number, of so many."""
    if prompts_only := source.is_file():
        items = [Labelled(source, prompt.caption) for prompt in read_captions(source)]
    else:
        need("av")
        items, found = find_labelled(source, labels, VIDEOS)
        if found == "none" != labels:
            logger.warning(
                "Found no captions in %s, so every clip trains with an empty one.", source
            )
        if encoders:
            encoders.latent_shape((3, *size))
    each = SHARD_PROMPTS if prompts_only else SHARD_CLIPS
    index = VideoIndex(
        source=fingerprint(source, items),
        size=None if prompts_only else size,
        fps=None if prompts_only else fps,
        pad=pad,
        encoders=encoders.link if encoders else None,
        negative_prompt=negative_prompt,
        shards=math.ceil(len(items) / each),
    )
    mine = range(part[0], index.shards, part[1])
    claim(out, index, [shard_path(out, number).name for number in mine])
    kept = skipped = 0
    total = sum(len(items[n * each : (n + 1) * each]) for n in mine)
    for number in mine:
        path, own = shard_path(out, number), items[number * each : (number + 1) * each]
        if path.exists():
            for message in (metadata := read_metadata(path)).skipped:
                logger.warning("%s", message)
        else:
            metadata = _write_shard(path, own, number * each + len(own), source, index, encoders)
        kept, skipped = kept + len(metadata.captions), skipped + len(metadata.skipped)
        progress(kept + skipped, total)
    if part[1] == 1 and not kept:
        for path in (*(shard_path(out, number) for number in mine), out / INDEX):
            path.unlink()
        raise UserError(f"None of the clips in {source} gave {size[0]} frames at {fps:g} fps.")
    if encoders and part[0] == 0 and not (out / NULL).exists():
        embedded = tensors_of(encoders.embed_one(encoders.empty_prompt), "text")
        if negative_prompt is not None:
            embedded |= tensors_of(encoders.embed_one(negative_prompt), "negative")
        write_tensors(embedded, out / NULL, {})
    return Prepared(index, kept, skipped)


def _write_shard(
    path: Path,
    items: list[Labelled],
    end: int,
    source: Path,
    index: VideoIndex,
    encoders: Encoders | None,
) -> ShardMetadata:
    metadata, tensors = ShardMetadata([], [], end), dict[str, Tensor]()
    for item in items:
        row, name = len(metadata.captions), item.path.relative_to(source)
        if index.size and index.fps:
            try:
                clip = read_clip(item.path, index.size[0], index.fps, index.size[1:], index.pad)
            except Exception as error:  # FFmpeg's decoders raise many kinds
                metadata.skipped.append(
                    f"Skipped {name}: {getattr(error, 'strerror', '') or error}."
                )
                logger.warning("%s", metadata.skipped[-1])
                continue
            if clip.slowed > 1:
                logger.warning("%s is brief, and plays %.2f times slower.", name, clip.slowed)
            x = encoders.encode(clip.pixels[None] * (2 / 255) - 1)[0] if encoders else clip.pixels
            tensors[f"clip.{row}"] = x.cpu().contiguous()
        if encoders:
            tensors |= tensors_of(encoders.embed_one(item.text), f"text.{row}")
        metadata.captions.append(item.text)
    write_shard(path, tensors, metadata)
    return metadata
