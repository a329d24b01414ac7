"""A video file as a fixed number of RGB frames, at a fixed rate and size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..base.extras import need
from .buckets import Sides, nearest_sides
from .picture_files import MAX_PIXELS, TOO_LARGE, cropped_share
from .video_colours import check_colours, is_hdr, sdr_image

_SLACK_S = 0.25
_THREADED_PIXELS = 4096 * 2304  # each frame thread holds frames of its own


class Clip(NamedTuple):
    pixels: Tensor  # uint8 [3, frames, height, width]
    slowed: float  # 1 unless it was too brief
    cropped: float  # the share of a frame's area that was cut away
    trimmed_s: float  # how much of its end goes unused
    tone_mapped: bool  # it was HDR


def read_clip(
    path: Path,
    frames: int,
    fps: float,
    size: Sides,
    pad: bool,
    buckets: Sequence[Sides] = (),
    lengths: Sequence[int] = (),
) -> Clip:
    """Read the start of a video in SDR BT.709: upright, and centre-cropped or padded with black.

    Each frame is the one on screen at its time. A clip that ends too soon is slowed to fit, if it
    has enough frames for that. Raises ValueError if it has not, if its frames are too large, or if
    its colours cannot be converted.

    With `buckets`, the nearest of them in shape takes the place of `size`. With `lengths`, a clip
    that is too brief for `frames` gets the longest of them that it fills, or else the shortest.
    """
    wanted = np.arange(frames) / fps
    with _opened(path) as container:
        if not container.streams.video:
            raise ValueError("it has no video")
        stream = container.streams.video[0]
        area = stream.width * stream.height
        if area > MAX_PIXELS:
            raise ValueError(TOO_LARGE)
        stream.thread_type = "AUTO" if area <= _THREADED_PIXELS else "SLICE"
        period = 1 / float(stream.guessed_rate or stream.average_rate or fps)
        aspect = float(stream.sample_aspect_ratio or 1)
        claimed_s, is_stated = _duration_s(container, stream), stream.duration is not None
        times, images = list[float](), list[np.ndarray]()
        # AVI stamps frames in the order of decoding, in which B-frames are not shown.
        reordered = container.format.name == "avi" and stream.codec_context.has_b_frames
        for frame in container.decode(stream):
            times.append(len(times) * period if reordered or frame.time is None else frame.time)
            if not images:
                check_colours(frame, stream.codec_context.codec_tag)
                if buckets:
                    upright = _upright(frame, aspect, 2 * max(size))
                    size = nearest_sides((upright.height, upright.width), buckets)
            image, tone_mapped = _upright(frame, aspect, 2 * max(size)), is_hdr(frame)
            fit = ImageOps.pad if pad else ImageOps.fit
            images.append(np.asarray(fit(image, size[::-1], Image.Resampling.BICUBIC)))
            if times[-1] - times[0] >= wanted[-1]:
                break
    if not images:
        raise ValueError("it has no frame that can be decoded")
    shown, trimmed_s = np.array(times) - times[0], 0.0
    is_whole = claimed_s <= shown[-1] + period + _SLACK_S
    if lengths and is_whole:
        filled = (n for n in lengths if shown[-1] + period > wanted[n - 1] + 1e-3)
        frames = max(filled, default=min(lengths))
        wanted = wanted[:frames]
    if shown[-1] + period > wanted[-1] + 1e-3:
        # Containers round their times, often to the millisecond.
        chosen, slowed = np.searchsorted(shown, wanted + 1e-3, side="right") - 1, 1.0
        whole_s = claimed_s if is_stated else _end_s(path, period) - times[0]
        trimmed_s = max(round(whole_s - frames / fps, 3), 0.0)
    elif not is_whole:
        raise ValueError(f"it is cut short, at {shown[-1] + period:.2f} s of {claimed_s:.2f} s")
    elif len(images) >= frames:
        chosen = np.linspace(0, len(images) - 1, frames).round().astype(int)
        slowed = wanted[-1] / max(shown[-1], 1e-3)
    else:
        raise ValueError(f"it has {len(images)} frames in {shown[-1] + period:.2f} s, too few")
    pixels = torch.from_numpy(np.stack([images[i] for i in chosen])).permute(3, 0, 1, 2)
    cropped = 0.0 if pad else cropped_share(image.size, size[::-1])
    return Clip(pixels, slowed, cropped, trimmed_s, tone_mapped)


class Timing(NamedTuple):
    fps: float | None  # None for a single frame
    span_s: float  # from the first frame's time to the last's


def read_timing(path: Path) -> Timing:
    """Measure a video by its packets, which are not decoded. Raises ValueError if cut short."""
    with _opened(path) as container:
        if not container.streams.video:
            raise ValueError("it has no video")
        stream = container.streams.video[0]
        stated = float(stream.guessed_rate or stream.average_rate or 1)
        claimed_s, times, end_s = _duration_s(container, stream), list[float](), 0.0
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard:
                unit = float(packet.time_base)
                times.append(len(times) / stated if packet.pts is None else packet.pts * unit)
                end_s = max(end_s, times[-1] + max((packet.duration or 0) * unit, 1 / stated))
    if not times:
        raise ValueError("it has no frame that can be decoded")
    if claimed_s > end_s + _SLACK_S:
        raise ValueError(f"it is cut short, at {end_s:.2f} s of {claimed_s:.2f} s")
    if not (span_s := max(times) - min(times)):
        return Timing(None, 0.0)
    measured = (len(times) - 1) / span_s  # which rounded times make inexact
    return Timing(stated if abs(measured / stated - 1) < 0.05 else measured, span_s)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file, need("av").open(file, metadata_errors="ignore") as container:
        yield container


def _end_s(path: Path, period: float) -> float:
    """The time at which the video ends, from its packets, which are not decoded."""
    with _opened(path) as container:
        packets = (each for each in container.demux(video=0) if each.size)
        return max(
            (count * period if p.pts is None else float(p.pts * p.time_base)) + period
            for count, p in enumerate(packets)
        )


def _duration_s(container: Any, stream: Any) -> float:
    """The video's stated duration; 0 if the file only states that of its longest stream."""
    if stream.duration is not None:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0.0


def _upright(frame: Any, aspect: float, enough: int) -> Image.Image:
    """A frame as a player shows it. `aspect` is a stored pixel's width over its height."""
    width = max(round(frame.width * aspect), 1)
    if max(width, frame.width) * frame.height > MAX_PIXELS:  # the size may change midway
        raise ValueError(TOO_LARGE)
    image = sdr_image(frame, width, enough)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
