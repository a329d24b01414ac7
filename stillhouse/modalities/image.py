"""Images [C, H, W], previewed as a sheet with a row for each class or caption."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..base.condition import Condition
from ..data.batch import Dataset
from ..engine.solver import Stage
from ..pipelines.images import ImagePipeline
from ..pipelines.pictures import on_canvas, row_name, side_by_side, tile, write_png
from .evaluator import Deferred, Evaluator, labels_of
from .modality import DenoisedModality

_MAX_ROWS = 16
_SEARCHED = 512  # examples, for some of each class


class ImageEvaluator(Evaluator):
    def preview(self, stage: Stage, generators: Mapping[str, Deferred], stem: Path) -> Path:
        """Write a sheet of real samples, and then a panel for each generator."""
        examples = self.splits[stage.name].examples
        names, cond, real = self._rows(examples)
        columns = math.ceil(self.shown.count / len(names))
        cond = cond[[row for row in range(len(cond)) for _ in range(columns)]]
        shapes = None
        if self.space.buckets and real:  # those of the real examples, in turn
            known = [[self.space.shape_of(examples, index) for index in row] for row in real]
            known = [row or [self.space.shape] for row in known]
            shapes = [row[column % len(row)] for row in known for column in range(columns)]
        panels, metadata = self.panels(stage, generators, cond, shapes)

        def write() -> Path:
            shown = self.shown.show_real and examples.has_samples and any(real)
            first = {"real": self._real_panel(examples, real)} if shown else {}
            short = [row_name(name, row) for row, name in enumerate(names, start=1)]
            metadata.write(stem, names)
            return self.write_sheet(first | panels, short, stem)

        return stage.world.on_main(write)

    def write_sheet(self, panels: Mapping[str, Tensor], names: list[str], stem: Path) -> Path:
        write_png(side_by_side(panels, names), path := stem.with_suffix(".png"))
        return path

    def _rows(self, examples: Dataset) -> tuple[list[str], Condition, list[list[int]]]:
        """Each row's name, its condition, and the real examples that go with it."""
        prompts, count = self.shown.prompts, self.shown.count
        if examples.classes and self.space.takes == "classes":
            cond = self.prompt_conditions(prompts or examples.classes[:_MAX_ROWS], examples)
            labels, columns = labels_of(examples, _SEARCHED), math.ceil(count / len(cond))
            real = [(labels == label).nonzero()[:columns, 0].tolist() for label in cond["label"]]
            return [examples.classes[label] for label in cond["label"]], cond, real
        if prompts:
            return list(prompts), self.prompt_conditions(prompts, examples), []
        first = list(range(min(math.isqrt(count), _MAX_ROWS, len(examples))))
        return examples.captions(first), self.conditions(examples, first), [[i] for i in first]

    def _real_panel(self, examples: Dataset, rows: list[list[int]]) -> Tensor:
        images = [[self.space.real(examples, [index])[0].cpu() for index in row] for row in rows]
        widest = max(images, key=len)
        blanks = [torch.ones_like(widest[0])] * len(widest)
        return on_canvas([image for row in images for image in (row + blanks)[: len(widest)]])


class Images(DenoisedModality):
    name, suffix, axes, usual_model = "images", ".png", 3, "dit/small"
    pipelines, Evaluator = (ImagePipeline,), ImageEvaluator

    def render(
        self, pipe: Any, prompts: list[str] | int, options: dict[str, Any], path: Path
    ) -> None:
        images = pipe.generate(prompts, **options)
        write_png(tile(images, columns=math.ceil(math.sqrt(len(images)))), path)

    def save(self, pipe: Any, sample: Tensor, path: Path) -> None:
        write_png(tile(sample[None], columns=1), path)
