"""Points: samples that are neither images nor videos, previewed by their first two values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..base import files
from ..engine.solver import Stage
from ..metrics.points import PointScorer
from ..pipelines.pictures import scatter_plots, side_by_side, tile, write_png
from ..pipelines.points import PointPipeline
from .evaluator import Deferred, Evaluator, Scorer
from .modality import DenoisedModality


class PointEvaluator(Evaluator):
    def preview(self, stage: Stage, generators: Mapping[str, Deferred], stem: Path) -> Path:
        """Write scatter plots on one scale: of real points, and then of each generator's."""
        examples, prompts = self.splits[stage.name].examples, self.shown.prompts
        examples = examples.spread(self.shown.count)
        indices = list(range(len(examples)))
        cond = self.conditions(examples, indices)
        if prompts:
            cond = self.prompt_conditions(prompts, examples)[[i % len(prompts) for i in indices]]
        panels, metadata = self.panels(stage, generators, cond)

        def write() -> Path:
            real = {"real": self.space.real(examples, indices)} if self.shown.show_real else {}
            plots = scatter_plots(list((real | panels).values()))
            sheet = side_by_side(dict(zip(real | panels, plots.split(1), strict=True)), [""])
            metadata.write(stem)
            write_png(sheet, path := stem.with_suffix(".png"))
            return path

        return stage.world.on_main(write)


class Points(DenoisedModality):
    name, suffix, bounded = "points", ".png", False
    pipelines, Evaluator = (PointPipeline,), PointEvaluator

    def pixel_scorer(self) -> Scorer:
        return PointScorer()

    def pictures(self, samples: Tensor) -> list[Tensor]:
        return []

    def render(
        self, pipe: Any, prompts: list[str] | int, options: dict[str, Any], path: Path
    ) -> None:
        write_png(tile(scatter_plots([pipe.generate(prompts, **options)]), columns=1), path)

    @property
    def sample_suffix(self) -> str:
        return ".npy"

    def save(self, pipe: Any, sample: Tensor, path: Path) -> None:
        with files.replacing(path) as partial, partial.open("wb") as file:
            np.save(file, sample.float().numpy())
