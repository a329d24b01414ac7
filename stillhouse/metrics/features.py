"""Scores for natural images, on the features of a model that never saw the generator."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .distances import coverage, frechet_distance, kernel_distance, match

_SIZE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BATCH_SIZE = 16


class FeatureScorer:
    best_by = "kd"  # on a small validation set, FD favours the model with the least variety

    def __init__(self, embed: Callable[[Tensor], Tensor]) -> None:
        self.embed = embed  # images [B, C, H, W] in [-1, 1] -> [B, D]

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> dict[str, float]:
        """Score generated images' features against real ones'.

        With `labels`, each sample was drawn for the condition of the real image in its row.
        """
        scores = {
            "fd": frechet_distance(fake, real),
            "kd": kernel_distance(fake, real),
            "precision": coverage(fake, real),
            "recall": coverage(real, fake),
        }
        return scores if labels is None else scores | {"match": match(fake, real)}


def dinov2_features(model: torch.nn.Module, images: Tensor) -> Tensor:
    """The class token of the whole image at 224 pixels (Stein et al., 2023, arXiv:2306.04675)."""
    mean, deviation = (
        images.new_tensor(v).view(3, 1, 1) for v in (IMAGENET_MEAN, IMAGENET_DEVIATION)
    )
    features = []
    for batch in images.split(_BATCH_SIZE):
        batch = F.interpolate((batch + 1) / 2, _SIZE, mode="bicubic", antialias=True).clamp(0, 1)
        with torch.autocast(images.device.type, enabled=False):
            features.append(model((batch - mean) / deviation).pooler_output)
    return torch.cat(features)
