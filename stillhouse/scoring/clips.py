"""Scoring clips: Frechet distances of their motion and of their frames, motion and flicker."""

import math
import statistics
from collections.abc import Iterator
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.extras import need
from ..data.sources.media import VIDEOS
from ..data.video_files import read_clip, read_timing
from ..metrics.clips import clip_features, flicker, motion
from ..metrics.distances import frechet_distance
from ..pipelines.videos import DEFAULT_FPS
from . import networks
from .extraction import FeatureCache, extract
from .folders import Folder, Sample
from .pictures import clip_scorer, compare
from .result import Options, Result

FEATURES = "motion-statistics-v1"
_SIDE = 224
_MOST_FRAMES = 128
_WINDOW = 8  # frames. Features are means over windows, so that a clip's length does not count
_PROBED = 32  # files of a folder, for its usual frame rate


def score_clips(fake: Folder, real: Folder, options: Options, result: Result) -> None:
    need("av")
    fps = options.fps or min(filter(None, map(_usual_fps, (fake, real))), default=DEFAULT_FPS)
    result.features, result.settings = FEATURES, {"fps": fps, "max_frames": _MOST_FRAMES}
    embedder = networks.optional(
        *("fd_frames", "--features", options.features, networks.DEFAULTS["pictures"]),
        lambda name: networks.picture_embedder(name, options.device),
        result,
    )
    add_clip_score = clip_scorer(
        fake, VIDEOS, lambda sample: _stills(_read(fake, sample, fps)), options, result
    )

    def row(pixels: Tensor) -> Tensor:
        """A clip's motion, its flicker, its features, and the mean features of three frames."""
        clip = pixels[None].to(options.device) / 127.5 - 1
        own = torch.cat([motion(clip), flicker(clip), clip_features(_windows(clip)).mean(dim=0)])
        return torch.cat(
            [own.cpu(), *([embedder(_stills(pixels)).mean(dim=0)] if embedder else [])]
        )

    def rows(clips: Iterator[Tensor]) -> Tensor:
        return torch.stack([row(pixels) for pixels in clips])

    model = networks.identity(result.models["fd_frames"]) if embedder else None
    ours = torch.cat(extract(fake, lambda sample: _read(fake, sample, fps), rows))
    cache = FeatureCache(FEATURES, fps, model)
    theirs = torch.cat(extract(real, lambda sample: _read(real, sample, fps), rows, cache))
    end = 2 + clip_features(torch.zeros(1, 3, 1, 1, 1)).shape[1]
    compare(ours[:, 2:end], theirs[:, 2:end], options.device, result, with_kid=False)
    if embedder:
        result.scores["fd_frames"] = frechet_distance(ours[:, end:], theirs[:, end:])
        result.check_covariance("fd_frames", min(len(ours), len(theirs)), ours.shape[1] - end)
    for column, name in enumerate(("motion", "flicker")):
        result.scores[name] = float(ours[:, column].double().mean())
        result.scores[f"real_{name}"] = float(theirs[:, column].double().mean())
    add_clip_score()


def _usual_fps(folder: Folder) -> float | None:
    if folder.prepared:
        return folder.prepared.fps
    rates: list[float] = []
    for sample in folder.samples[:: math.ceil(len(folder.samples) / _PROBED)]:
        with suppress(Exception):  # it is named, with the reason, when it is read
            rates += filter(None, [read_timing(sample.path).fps])
    return round(statistics.median_low(rates), 3) if rates else None


def _read(folder: Folder, sample: Sample, fps: float) -> Tensor:
    """The central square of a clip's first frames at `fps`, as uint8 [3, T, 224, 224]."""
    if not (sample.pixels and folder.prepared):
        count = _count(read_timing(sample.path).span_s, fps)
        return read_clip(sample.path, count, fps, (_SIDE, _SIDE), pad=False).pixels
    pixels, own_fps = sample.pixels(), folder.prepared.fps or fps
    times = torch.arange(_count((pixels.shape[1] - 1) / own_fps, fps)) / fps
    frames = pixels[:, ((times + 1e-3) * own_fps).long().clamp_max(pixels.shape[1] - 1)]
    side = min(frames.shape[2:])
    top, left = ((length - side) // 2 for length in frames.shape[2:])
    square = frames[..., top : top + side, left : left + side].float()
    resized = F.interpolate(square, _SIDE, mode="bicubic", antialias=True)
    return resized.round().clamp(0, 255).byte()


def _count(span_s: float, fps: float) -> int:
    return min(int((span_s + 1e-3) * fps) + 1, _MOST_FRAMES)  # times are rounded to milliseconds


def _windows(clip: Tensor) -> Tensor:
    """Cover a clip [1, C, T, H, W] with as few windows as can be, which may overlap."""
    length = min(_WINDOW, total := clip.shape[2])
    starts = torch.linspace(0, total - length, math.ceil(total / length)).round().long()
    return torch.cat([clip[:, :, start : start + length] for start in starts.tolist()])


def _stills(pixels: Tensor) -> list[Tensor]:
    """The first, the middle and the last frame."""
    return list(pixels[:, [0, pixels.shape[1] // 2, -1]].unbind(dim=1))
