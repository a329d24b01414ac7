"""Scores for points of a few dimensions."""

import torch
from torch import Tensor

from .distances import nearest_distances
from .features import FeatureScorer


class PointScorer(FeatureScorer):
    """Adds the Chamfer distance. FD and KD see only low moments, and take a disc for a ring."""

    best_by = "chamfer"

    def __init__(self) -> None:
        super().__init__(torch.nn.Flatten())

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> dict[str, float]:
        both_ways = nearest_distances(fake, real).mean() + nearest_distances(real, fake).mean()
        return {"chamfer": float(both_ways) / 2} | super().__call__(fake, real, labels)
