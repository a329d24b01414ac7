"""Features of clips that see motion, and their amounts of motion and flicker. None needs weights.

Each function takes clips [B, C, T, H, W] in [-1, 1], of any size and length. Changes are measured
from one frame to the next, so compare only clips of one frame rate.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_SIDES = (64, 32, 16, 8, 4)  # fast motion is smooth only on a coarse grid
_STILL = 0.01  # a smaller change is about one level of 255, which a video codec adds by itself


def clip_features(clips: Tensor) -> Tensor:
    """Describe each clip's colours, and its detail and motion at five scales, as [B, 46]."""
    frames = _resized(clips, _SIDES[0])
    colours = frames.flatten(2)[:, torch.arange(3) % frames.shape[1]]
    scales = (_statistics(_resized(frames, side)) for side in _SIDES)
    return torch.cat([colours.mean(dim=2), colours.std(dim=2), *scales], dim=1)


def motion(clips: Tensor) -> Tensor:
    """A pixel's mean change between frames at 64x64, where black to white is 1, as [B]."""
    return _mean(_resized(clips, _SIDES[0]).diff(dim=2).abs()) / 2


def flicker(clips: Tensor) -> Tensor:
    """The part of `motion` that the next frame takes back, as [B].

    That is a pixel's distance from the median of itself and its two neighbours in time. It is zero
    for a fade or a passing edge.
    """
    return _mean(_taken_back(_resized(clips, _SIDES[0]).diff(dim=2))) / 2


def _statistics(x: Tensor) -> Tensor:
    """Eight numbers for each clip, at one scale. Square roots give the amounts like ranges."""
    step = x.diff(dim=2)
    power = _mean(step.square()) + _STILL**2
    any_two = 2 * _mean(x.var(dim=2, correction=min(x.shape[2] - 1, 1))) + _STILL**2
    amounts = (x.diff(dim=3).abs(), x.diff(dim=4).abs(), step.abs(), _taken_back(step))
    columns = [
        *(_mean(amount).sqrt() for amount in amounts),
        # Neighbouring frames' difference over any two frames': 0 if frozen, and 1 if shuffled.
        (_mean(step.square()) / any_two).sqrt(),
        # Correlation of successive changes: 1 if steady, 0 if frozen, and -1/2 if shuffled.
        _mean(step[:, :, 1:] * step[:, :, :-1]) / power,
    ]
    between = (x[:, :, 1:] + x[:, :, :-1]) / 2
    for axis in (3, 4):  # downwards and rightwards, from brightness constancy: dx/dt = -v dx/du
        slope = torch.gradient(between, dim=axis)[0] if step.numel() else step
        norm = (power * (_mean(slope.square()) + _STILL**2)).sqrt()
        columns.append(-_mean(step * slope) / norm / 2)  # halved, since it spans -1 to 1
    return torch.stack(columns, dim=1)


def _taken_back(step: Tensor) -> Tensor:
    before, after = step[:, :, :-1], step[:, :, 1:]
    return torch.minimum(before.abs(), after.abs()) * (before * after < 0)


def _mean(x: Tensor) -> Tensor:
    """Each clip's mean, which is 0 where the clip has too few frames to give any value."""
    return x.flatten(1).sum(dim=1) / max(x.shape[1:].numel(), 1)


def _resized(clips: Tensor, side: int) -> Tensor:
    planes = F.interpolate(clips.float().flatten(1, 2), side, mode="bilinear", antialias=True)
    return planes.reshape(*clips.shape[:3], side, side)
