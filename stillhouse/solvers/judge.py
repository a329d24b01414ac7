"""Scores and pictures for any solver that generates labelled images."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..base.rng import Rng
from ..data.images import LabelledImages
from ..engine.solver import Scores, Stage
from ..metrics.pixels import PixelScorer
from ..pipelines.pictures import side_by_side

Generator = Callable[[Tensor, Rng], Tensor]  # conditions -> samples


@dataclass(frozen=True)
class Split:
    images: LabelledImages
    batch_size: int


@dataclass(frozen=True)
class ImageJudge:
    scorer: PixelScorer
    splits: Mapping[str, Split]  # by stage
    shown: Tensor  # the class of each row of the picture
    num_shown: int

    def scores(self, stage: Stage, generator: Generator, baseline: str | None = None) -> Scores:
        """One sample for each real image's label, against those images."""
        real, labels = self.splits[stage.name].images[:]
        samples = self._sample(stage, generator, labels)
        scores = stage.world.on_main(lambda: self.scorer(samples, labels, real))
        return {f"{baseline}/{k}" if baseline else k: value for k, value in scores.items()}

    def picture(self, stage: Stage, generators: Mapping[str, Generator], stem: Path) -> Path:
        """Real images, then a panel for each generator, all from the same noise."""
        images, columns = (
            self.splits[stage.name].images,
            math.ceil(self.num_shown / len(self.shown)),
        )
        real = torch.ones(len(self.shown), columns, *images.shape)
        for row, label in zip(real, self.shown, strict=True):
            examples = (images.labels == label).nonzero()[:columns, 0].tolist()
            row[: len(examples)] = images[examples][0]
        panels, labels = {"real": real.flatten(0, 1)}, self.shown.repeat_interleave(columns)
        for title, generator in generators.items():
            panels[title] = self._sample(stage, generator, labels)
        path = stem.with_suffix(".png")
        if stage.world.is_main:
            side_by_side(panels, [images.classes[i] for i in self.shown.tolist()]).save(path)
        return path

    def _sample(self, stage: Stage, generator: Generator, labels: Tensor) -> Tensor:
        def sample(rows: range) -> Tensor:
            cond = labels[rows.start : rows.stop].to(stage.world.device)
            return generator(cond, stage.rng.at(rows)).clamp(-1, 1)

        return stage.collect(sample, len(labels), self.splits[stage.name].batch_size)


def titled(name: str, steps: int) -> str:
    return f"{name}, {steps} step{'s' * (steps > 1)}"
