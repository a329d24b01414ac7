"""Scores for small labelled images, on their pixels."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..base.extras import need
from ..data.images import LabelledImages
from .distances import coverage, frechet_distance, nearest_distances

# An SVC's cost grows faster than its data, so it sees a sample, through a projection.
_CLASSIFIER_IMAGES = 10_000
_CLASSIFIER_FEATURES = 64


class PixelScorer:
    best_by = "fd"

    def __init__(self, train: LabelledImages) -> None:
        self.train = train

    def embed(self, images: Tensor) -> Tensor:
        return images.flatten(1)

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> dict[str, float]:
        """Score the pixels `fake` [N, D] in [-1, 1], drawn for `labels`, against `real` ones."""
        scores = {
            "fd": frechet_distance(fake, real),
            "precision": coverage(fake, real),
            "recall": coverage(real, fake),
        }
        if labels is not None:
            scores["accuracy"] = float(self._classifier.score(fake.numpy(), labels.numpy()))
        nearest = nearest_distances(fake, self.embed(self.train[:][0]))
        return scores | {"nearest": float(nearest.median())}

    @cached_property
    def _classifier(self) -> Any:
        sample = self.train.spread(_CLASSIFIER_IMAGES)
        rows = sample.read(list(range(len(sample))))
        features, labels = self.embed(rows.x).numpy(), torch.as_tensor(rows.cond)
        svm, dummy = need("sklearn.svm"), need("sklearn.dummy")  # late, as it is slow to import
        steps = [svm.SVC() if len(labels.unique()) > 1 else dummy.DummyClassifier()]
        if min(features.shape) > _CLASSIFIER_FEATURES:
            steps.insert(0, need("sklearn.decomposition").PCA(_CLASSIFIER_FEATURES, random_state=0))
        return need("sklearn.pipeline").make_pipeline(*steps).fit(features, labels.numpy())
