"""Scores for moving digits: which way a clip moves, and which digit it shows."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..base.extras import need
from ..data.digits import read_digits
from ..data.moving_digits import DIGIT, DIRECTIONS, MARGIN, PLACES, SPEED, rolled
from .chunk_borders import frame_changes
from .distances import frechet_distance

_WAYS = torch.tensor(list(DIRECTIONS.values()))


def _direction(frames: Tensor) -> Tensor:
    """The index of the direction in which the ink of `frames` [B, F, H, W] moves, as [B]."""
    ink, later = frames[:, :-1] + 1, frames[:, 1:] + 1
    overlaps = [(ink.roll((SPEED * way).tolist(), (2, 3)) * later).sum((1, 2, 3)) for way in _WAYS]
    return torch.stack(overlaps, dim=1).argmax(dim=1)


class MotionScorer:
    best_by = "fd"

    def __init__(self) -> None:
        images, self._labels = read_digits()[:]
        self._images = images.flatten(1)
        self._typical = torch.stack([self._images[self._labels == n].mean(0) for n in range(10)])

    def embed(self, clips: Tensor) -> Tensor:
        """Embed clips [B, 1, F, H, W] as a direction, then the first and last frames' digit."""
        frames = clips[:, 0].float().cpu()
        direction = _direction(frames)
        crops = self._tracked(frames[:, [0, -1]], _WAYS[direction])
        return torch.cat([direction[:, None], crops.flatten(1)], dim=1)

    def frame_changes(self, clips: Tensor) -> Tensor:
        """The change into each frame, [B, F - 1], apart from the motion. Real clips have none."""
        frames = clips[:, 0].float().cpu()
        way = _WAYS[_direction(frames)][:, None]
        still = rolled(frames, -SPEED * torch.arange(frames.shape[1])[:, None] * way)
        return frame_changes(still[:, None])

    def _tracked(self, frames: Tensor, way: Tensor) -> Tensor:
        """The crop along the path that is nearest to some class's mean digit."""
        inner, way = slice(MARGIN, MARGIN + DIGIT), way[:, None].expand(-1, frames.shape[1], -1)
        moved = (rolled(frames, SPEED * place * way) for place in range(PLACES))
        crops = torch.stack([each[..., inner, inner].flatten(2) for each in moved], dim=2)
        misfit = (crops[..., None, :] - self._typical).square().sum(dim=-1).amin(dim=-1)
        return crops.take_along_dim(misfit.argmin(dim=2)[..., None, None], dim=2)

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> dict[str, float]:
        scores = {"fd": frechet_distance(fake[:, 1:], real[:, 1:])}
        if labels is None:
            return scores
        digit, direction = labels // len(DIRECTIONS), labels % len(DIRECTIONS)
        scores["direction"] = float((fake[:, 0] == direction).double().mean())
        for name, crops in zip(("first", "last"), fake[:, 1:].chunk(2, dim=1), strict=True):
            scores[f"digit_{name}"] = float(self._classifier.score(crops.numpy(), digit.numpy()))
        return scores

    @cached_property
    def _classifier(self) -> Any:
        return need("sklearn.svm").SVC().fit(self._images.numpy(), self._labels.numpy())
