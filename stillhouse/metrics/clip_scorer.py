"""Scores for a run's clips, on features that see motion and need no weights."""

import torch
from torch import Tensor

from .clips import clip_features, flicker, motion
from .distances import frechet_distance, match

_AMOUNTS = {"motion": motion, "flicker": flicker}


class ClipScorer:
    best_by = "fd"

    def embed(self, clips: Tensor) -> Tensor:
        """Each clip's amounts of motion and flicker, followed by its features."""
        amounts = torch.stack([measure(clips) for measure in _AMOUNTS.values()], dim=1)
        return torch.cat([amounts, clip_features(clips)], dim=1)

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> dict[str, float]:
        """Score generated clips. With `labels`, each has the caption of the real one in its row."""
        ours, theirs = fake[:, len(_AMOUNTS) :], real[:, len(_AMOUNTS) :]
        scores = {"fd": frechet_distance(ours, theirs)}
        if labels is not None:
            scores["match"] = match(ours, theirs)
        for column, name in enumerate(_AMOUNTS):
            scores[name] = float(fake[:, column].mean())
            scores[f"reference/{name}"] = float(real[:, column].mean())
        return scores
