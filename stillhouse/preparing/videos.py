"""Preparing clips or prompts. Jobs may share out the shards."""

import functools
import logging
from pathlib import Path

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.extras import need
from ..base.first_frame import FirstFrame
from ..data.buckets import Sides
from ..data.prepared import FORMAT_VERSION, ONE_SHAPE_VERSION
from ..data.prepared_videos import VideoIndex
from ..data.skips import some_of
from ..data.sources.media import VIDEOS, Choices
from ..data.sources.search import Found
from ..data.video_files import Clip, read_clip
from ..models.encoders import Encoders
from .first_frames import with_first_frames
from .folder import claim
from .prompts import SHARD_PROMPTS, media_or_prompts
from .shards import OWN, Prepared, Progress, ShardWriter, each_apart, report_cropping

logger = logging.getLogger(__name__)

SHARD_CLIPS = 16


def prepare_videos(
    source: Path,
    out: Path,
    size: tuple[int, int, int],
    fps: float,
    pad: bool = False,
    found: tuple[Found, bool] | None = None,
    encoders: Encoders | None = None,
    negative_prompt: str | None = None,
    part: tuple[int, int] = (0, 1),
    progress: Progress = lambda done, total: None,
    buckets: tuple[Sides, ...] = (),
    lengths: tuple[int, ...] = (),
    first_frame: FirstFrame | None = None,
) -> Prepared:
    """Prepare clips of `size`: frames, height, width. `part` is this job's number, of so many.

    With `buckets` and `lengths`, each clip gets the sides and the frames that suit it among those.
    """
    items, prompts_only = found or media_or_prompts(source, VIDEOS, out, Choices())
    if not prompts_only:
        need("av")
        if encoders:
            encoders.latent_shape((3, *size))
    index = VideoIndex(
        format_version=FORMAT_VERSION if buckets else ONE_SHAPE_VERSION,
        size=None if prompts_only else size,
        buckets=buckets,
        lengths=lengths,
        fps=None if prompts_only else fps,
        pad=pad,
        encoders=encoders.link if encoders else None,
        negative_prompt=negative_prompt,
        shards=1,
    )
    earlier, clips = claim(out, source, index, OWN), dict[str, Clip]()

    def read(path: Path, name: str) -> Tensor:
        clip = read_clip(path, size[0], fps, size[1:], pad, buckets, lengths)
        clips[name] = clip._replace(pixels=torch.empty(0, clip.pixels.shape[1]))  # for its length
        return clip.pixels

    each = SHARD_PROMPTS if prompts_only else SHARD_CLIPS
    pack = functools.partial(each_apart, "clip", encoders)
    if encoders and first_frame and first_frame.as_channels:  # or the clip's latents hold it
        pack = functools.partial(with_first_frames, pack, first_frame, encoders)
    reader = None if prompts_only else read
    writer = ShardWriter(source, out, items, reader, pack, encoders, each, part, progress)
    if not (done := writer.write(index, earlier)).kept and part[1] == 1:
        least = min(lengths or size[:1])
        raise UserError(f"None of the clips in {source} gave {least} frames at {fps:g} fps.")
    _report(clips, fps)
    return done


def _report(clips: dict[str, Clip], fps: float) -> None:
    """Say what was done to the clips that were read."""
    report_cropping({name: clip.cropped for name, clip in clips.items()}, VIDEOS.noun)
    if trimmed := [clip.trimmed_s for clip in clips.values() if clip.trimmed_s >= 0.05]:
        used = [clip.pixels.shape[1] / fps for clip in clips.values()]
        share = sum(trimmed) / (sum(trimmed) + sum(used))
        span = " to ".join(f"{each:.2f}" for each in sorted({min(used), max(used)}))
        logger.info(
            "%s",
            f"Trimmed {len(trimmed):,} of {len(clips):,} clips to their first {span} s, "
            f"which leaves out {sum(trimmed):,.1f} s, or {share:.0%} of the footage.",
        )
    if slowed := {name: clip.slowed for name, clip in clips.items() if clip.slowed > 1}:
        most = max(slowed.values())
        logger.warning("Brief clips play up to %.2f times slower: %s.", most, some_of(list(slowed)))
    if mapped := [name for name, clip in clips.items() if clip.tone_mapped]:
        logger.info("HDR clips were tone-mapped to SDR: %s.", some_of(mapped))
