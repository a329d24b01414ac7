"""Scores for small labelled images, on their pixels."""

import math
from functools import cached_property
from typing import Any

from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from torch import Tensor

from ..data.images import LabelledImages
from .distances import coverage, frechet_distance, nearest_distances

SCORES = ("fd", "precision", "recall", "accuracy", "nearest")

# An SVC's cost grows faster than its data, so it sees a sample, through a projection.
_CLASSIFIER_IMAGES = 10_000
_CLASSIFIER_FEATURES = 64


class PixelScorer:
    def __init__(self, train: LabelledImages) -> None:
        self.train = train

    def __call__(self, samples: Tensor, labels: Tensor, real: Tensor) -> dict[str, float]:
        """Score `samples` [N, C, H, W] in [-1, 1], drawn for `labels`, against `real` images."""
        if not samples.isfinite().all():
            return dict.fromkeys(SCORES, math.nan)
        fake, real = samples.flatten(1), real.flatten(1)
        return {
            "fd": frechet_distance(fake, real),
            "precision": coverage(fake, real),
            "recall": coverage(real, fake),
            "accuracy": float(self._classifier.score(fake.numpy(), labels.numpy())),
            "nearest": float(nearest_distances(fake, self.train[:][0].flatten(1)).median()),
        }

    @cached_property
    def _classifier(self) -> Any:
        images, labels = self.train.spread(_CLASSIFIER_IMAGES)[:]
        features = images.flatten(1).numpy()
        steps = [SVC() if len(labels.unique()) > 1 else DummyClassifier()]
        if min(features.shape) > _CLASSIFIER_FEATURES:
            steps.insert(0, PCA(_CLASSIFIER_FEATURES, random_state=0))
        return make_pipeline(*steps).fit(features, labels.numpy())
