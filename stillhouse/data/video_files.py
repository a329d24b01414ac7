"""A video file as a fixed number of RGB frames, at a fixed rate and size."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..base.extras import need

_SLACK_S = 0.25


class Clip(NamedTuple):
    pixels: Tensor  # uint8 [3, frames, height, width]
    slowed: float  # 1 unless it was too brief


def read_clip(path: Path, frames: int, fps: float, size: tuple[int, int], pad: bool) -> Clip:
    """Read the start of a video: upright, and centre-cropped or padded with black.

    Each frame is the one on screen at its time. A clip that ends too soon is slowed to fit, if it
    has enough frames for that. Raises ValueError if it has not.
    """
    wanted = np.arange(frames) / fps
    with path.open("rb") as file, need("av").open(file, metadata_errors="ignore") as container:
        if not container.streams.video:
            raise ValueError("it has no video")
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        period = 1 / float(stream.guessed_rate or stream.average_rate or fps)
        aspect = float(stream.sample_aspect_ratio or 1)
        claimed_s = _duration_s(container, stream)
        times, images = list[float](), []
        for frame in container.decode(stream):
            times.append(len(times) * period if frame.time is None else frame.time)
            images.append(_fitted(frame, aspect, size, pad))
            if times[-1] - times[0] >= wanted[-1]:
                break
    if not images:
        raise ValueError("it has no frame that can be decoded")
    shown = np.array(times) - times[0]
    if shown[-1] + period > wanted[-1] + 1e-3:
        # Containers round their times, often to the millisecond.
        chosen, slowed = np.searchsorted(shown, wanted + 1e-3, side="right") - 1, 1.0
    elif claimed_s > shown[-1] + period + _SLACK_S:
        raise ValueError(f"it is cut short, at {shown[-1] + period:.2f} s of {claimed_s:.2f} s")
    elif len(images) >= frames:
        chosen = np.linspace(0, len(images) - 1, frames).round().astype(int)
        slowed = wanted[-1] / max(shown[-1], 1e-3)
    else:
        raise ValueError(f"it has {len(images)} frames in {shown[-1] + period:.2f} s, too few")
    return Clip(torch.from_numpy(np.stack([images[i] for i in chosen])).permute(3, 0, 1, 2), slowed)


def _duration_s(container: Any, stream: Any) -> float:
    """The video's stated duration; 0 if the file only states that of its longest stream."""
    if stream.duration is not None:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0.0


def _fitted(frame: Any, aspect: float, size: tuple[int, int], pad: bool) -> np.ndarray:
    """Rotate a frame and crop or pad it. `aspect` is a stored pixel's width over its height."""
    image = frame.to_image(width=max(round(frame.width * aspect), 1))
    image = image.rotate(frame.rotation, expand=True)
    fit = ImageOps.pad if pad else ImageOps.fit
    return np.asarray(fit(image, size[::-1], Image.Resampling.BICUBIC))
