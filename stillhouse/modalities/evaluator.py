"""Scores and pictures for any solver that samples from a denoiser."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from ..base import files
from ..base.rng import Rng
from ..data.batch import Dataset, no_labels
from ..data.images import class_labels
from ..engine.solver import Scores, Stage
from ..models.base import Denoiser
from ..pipelines.latent_space import LatentSpace
from ..pipelines.pictures import row_name, side_by_side
from ..reports.sample_metadata import SampleMetadata
from ..sampling.samplers import Sampler

_MAX_ROWS = 16
_SEARCHED = 512  # examples, for some of each class


@dataclass(frozen=True)
class Generator:
    sampler: Sampler
    model: Denoiser

    def __call__(self, cond: Tensor, rng: Rng) -> Tensor:
        return self.sampler(self.model, cond, rng)


Deferred = Generator | Callable[[], Generator]  # a teacher may be built only when it is shown


def built(generator: Deferred) -> Generator:
    return generator if isinstance(generator, Generator) else generator()


class Scorer(Protocol):
    best_by: str

    @property
    def embed(self) -> Callable[[Tensor], Tensor]: ...

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> Scores: ...


@dataclass(frozen=True)
class Split:
    examples: Dataset
    batch_size: int


@dataclass
class Evaluator:
    scorer: Scorer | None
    space: LatentSpace
    splits: Mapping[str, Split]  # by stage
    prompts: tuple[str, ...]  # the picture's rows; if none, the data's first
    num_shown: int
    show_real: bool = True
    reference: Callable[[Stage], Tensor] | None = None  # features that stand in for the data's
    _real: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_by(self) -> str | None:
        return self.scorer.best_by if self.scorer else None

    def scores(self, stage: Stage, generator: Generator, baseline: str | None = None) -> Scores:
        """One sample for each real image's condition, against those images."""
        if (scorer := self.scorer) is None:
            return {}
        fake = self.features(stage, generator)
        real = self.reference(stage) if self.reference else self._real_features(stage, scorer)

        def score() -> Scores:
            examples, labels = self.splits[stage.name].examples, None
            if self.space.takes != "nothing" and not self.reference:
                labels = no_labels(len(fake))
            if labels is not None and examples.classes and not examples.text_width:
                labels = _labels(examples, len(examples))
            if not fake.isfinite().all():
                return dict.fromkeys(scorer(fake.nan_to_num(0, 0, 0), real, labels), math.nan)
            return scorer(fake, real, labels)

        scores = stage.world.on_main(score)
        return {f"{baseline}/{k}" if baseline else k: value for k, value in scores.items()}

    def features(self, stage: Stage, generator: Generator) -> Tensor:
        split, scorer = self.splits[stage.name], self.scorer
        assert scorer

        def embedded(rows: range) -> Tensor:
            cond = self.space.conditions(split.examples, split.examples.read(list(rows)).cond)
            x = generator(cond.to(stage.world.device), stage.rng.at(rows))
            return scorer.embed(self.space.pixels(x))

        return stage.collect(embedded, len(split.examples), split.batch_size)

    def _real_features(self, stage: Stage, scorer: Scorer) -> Tensor:
        split = self.splits[stage.name]
        if stage.name not in self._real:
            self._real[stage.name] = stage.collect(
                lambda rows: scorer.embed(self.space.real(split.examples, list(rows))),
                len(split.examples),
                split.batch_size,
            )
        return self._real[stage.name]

    def picture(self, stage: Stage, generators: Mapping[str, Deferred], stem: Path) -> Path:
        """Real images, then a panel for each role, all from the same noise."""
        split, metadata, device = self.splits[stage.name], SampleMetadata(), stage.world.device
        names, cond, real = self._rows(split.examples)
        cond = cond.repeat_interleave(math.ceil(self.num_shown / len(names)), dim=0)

        def sample(role: str, generator: Generator, rows: range) -> Tensor:
            with metadata.timing(role, len(rows), device, generator.sampler.steps):
                x = generator(cond[rows.start : rows.stop].to(device), stage.rng.at(rows))
            return self.space.pixels(x)

        panels = {}
        for role, generator in zip(generators, map(built, generators.values()), strict=True):
            title = f"{role}, {(steps := generator.sampler.steps)} step{'s' * (steps > 1)}"
            panels[title] = stage.collect(
                partial(sample, role, generator), len(cond), split.batch_size
            )

        def write() -> Path:
            shown = self.show_real and any(real)
            first = {"real": self._real_panel(split.examples, real)} if shown else {}
            short = [row_name(name, row) for row, name in enumerate(names, start=1)]
            metadata.write(stem, names)
            return self._write(first | panels, short, stem)

        return stage.world.on_main(write)

    def _write(self, panels: Mapping[str, Tensor], names: list[str], stem: Path) -> Path:
        with files.replacing(path := stem.with_suffix(".png")) as unfinished:
            side_by_side(panels, names).save(unfinished, "PNG")
        return path

    def _rows(self, examples: Dataset) -> tuple[list[str], Tensor, list[list[int]]]:
        """Each row's name, its condition, and the real examples that go with it."""
        if examples.classes and self.space.takes == "classes":
            shown = class_labels(self.prompts or examples.classes[:_MAX_ROWS], examples.classes)
            labels, columns = _labels(examples, _SEARCHED), math.ceil(self.num_shown / len(shown))
            real = [(labels == label).nonzero()[:columns, 0].tolist() for label in shown]
            return [examples.classes[label] for label in shown], shown, real
        if self.prompts:
            return list(self.prompts), self.space.conditions(examples, list(self.prompts)), []
        first = list(range(min(math.isqrt(self.num_shown), _MAX_ROWS, len(examples))))
        cond = self.space.conditions(examples, examples.read(first).cond)
        return examples.captions(first), cond, [[index] for index in first]

    def _real_panel(self, examples: Dataset, rows: list[list[int]]) -> Tensor:
        images = [self.space.real(examples, row).cpu() if row else None for row in rows]
        widest = max((row for row in images if row is not None), key=len)
        panel = torch.ones(len(rows), *widest.shape)
        for place, row in zip(panel, images, strict=True):
            if row is not None:
                place[: len(row)] = row
        return panel.flatten(0, 1)


def _labels(examples: Dataset, limit: int) -> Tensor:
    batches = torch.arange(min(limit, len(examples))).split(64)
    return torch.cat([torch.as_tensor(examples.read(batch.tolist()).cond) for batch in batches])
