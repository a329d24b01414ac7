"""Preparing clips or prompts. Jobs may share out the shards."""

import functools
import logging
from collections import Counter
from pathlib import Path

from torch import Tensor

from ..base.errors import UserError
from ..base.extras import need
from ..base.first_frame import FirstFrame
from ..data.prepared_videos import VideoIndex
from ..data.prompts import SUFFIXES as PROMPT_LISTS
from ..data.prompts import read_captions
from ..data.skips import Skips, some_of
from ..data.sources.media import VIDEOS, Choices, MediaFile
from ..data.sources.search import Found, NoMedia, find_media
from ..data.video_files import Clip, read_clip
from ..models.encoders import Encoders
from .first_frames import with_first_frames
from .folder import claim
from .shards import OWN, Pixels, Prepared, Progress, ShardWriter, report_cropping

logger = logging.getLogger(__name__)

SHARD_CLIPS = 16
SHARD_PROMPTS = 256


def find_videos(source: Path, out: Path, choices: Choices) -> tuple[Found, bool]:
    """Find a source's clips, or else its prompts. The flag says that it has only prompts."""
    is_list = source.is_file() and source.suffix.lower() in PROMPT_LISTS
    try:
        return find_media(source, VIDEOS, choices, out), False
    except NoMedia:
        if not is_list or choices.captions or choices.file_column:
            raise
    seen, prompts = Counter[str](), []
    for prompt in read_captions(source, choices.text_column):
        seen[prompt.caption] += 1
        name = f"{prompt.caption} #{seen[prompt.caption]}"
        prompts.append(MediaFile(source, name=name, texts=(prompt.caption,)))
    return Found(prompts, "captions", Skips()), True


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
    first_frame: FirstFrame | None = None,
) -> Prepared:
    """Prepare clips of `size`: frames, height, width. `part` is this job's number, of so many."""
    items, prompts_only = found or find_videos(source, out, Choices())
    if not prompts_only:
        need("av")
        if encoders:
            encoders.latent_shape((3, *size))
    index = VideoIndex(
        size=None if prompts_only else size,
        fps=None if prompts_only else fps,
        pad=pad,
        encoders=encoders.link if encoders else None,
        negative_prompt=negative_prompt,
        shards=1,
    )
    earlier, clips = claim(out, source, index, OWN), dict[str, Clip]()

    def read(path: Path, name: str) -> Tensor:
        clip = read_clip(path, size[0], fps, size[1:], pad)
        clips[name] = clip._replace(pixels=Tensor())
        return clip.pixels

    each, pack = SHARD_PROMPTS if prompts_only else SHARD_CLIPS, functools.partial(_clips, encoders)
    if encoders and first_frame and first_frame.as_channels:  # or the clip's latents hold it
        pack = functools.partial(with_first_frames, pack, first_frame, encoders)
    reader = None if prompts_only else read
    writer = ShardWriter(source, out, items, reader, pack, encoders, each, part, progress)
    if not (done := writer.write(index, earlier)).kept and part[1] == 1:
        raise UserError(f"None of the clips in {source} gave {size[0]} frames at {fps:g} fps.")
    _report(clips, size[0] / fps)
    return done


def _clips(encoders: Encoders | None, rows: Pixels) -> dict[str, Tensor]:
    xs = (encoders.encode(x[None] * (2 / 255) - 1)[0] if encoders else x for _, x in rows)
    return {f"clip.{row}": x.cpu().contiguous() for row, x in enumerate(xs)}


def _report(clips: dict[str, Clip], used_s: float) -> None:
    """Say what was done to the clips that were read."""
    report_cropping({name: clip.cropped for name, clip in clips.items()}, VIDEOS.noun)
    if trimmed := [clip.trimmed_s for clip in clips.values() if clip.trimmed_s >= 0.05]:
        share = sum(trimmed) / (sum(trimmed) + used_s * len(clips))
        logger.info(
            "%s",
            f"Trimmed {len(trimmed):,} of {len(clips):,} clips to their first {used_s:.2f} s, "
            f"which leaves out {sum(trimmed):,.1f} s, or {share:.0%} of the footage.",
        )
    if slowed := {name: clip.slowed for name, clip in clips.items() if clip.slowed > 1}:
        most = max(slowed.values())
        logger.warning("Brief clips play up to %.2f times slower: %s.", most, some_of(list(slowed)))
    if mapped := [name for name, clip in clips.items() if clip.tone_mapped]:
        logger.info("HDR clips were tone-mapped to SDR: %s.", some_of(mapped))
