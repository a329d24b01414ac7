"""Scores and previews for any solver that samples from a denoiser."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

import torch
from torch import Tensor

from ..base import first_frame
from ..base.condition import Condition
from ..base.errors import UserError
from ..base.finite import checked
from ..data.batch import Dataset, no_labels, partners
from ..data.buckets import Buckets, Shape
from ..data.images import class_labels
from ..engine.solver import Scores, Stage
from ..metrics.denoising import denoising_loss
from ..pipelines.latent_space import LatentSpace
from ..pipelines.pictures import on_canvas
from ..reports.sample_metadata import SampleMetadata
from ..sampling.generator import Generator
from .long_rollout import LongRollout

Deferred = Generator | Callable[[], Generator]  # a teacher may be built only when it is shown
# From some examples' indices, their rows for an `Rng`, and their one shape, to a result for each.
PerShape = Callable[[list[int], range, Shape], Tensor]


def built(generator: Deferred) -> Generator:
    return generator if isinstance(generator, Generator) else generator()


class Scorer(Protocol):
    @property
    def best_by(self) -> str | None: ...

    @property
    def embed(self) -> Callable[[Tensor], Tensor]: ...

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> Scores: ...


@dataclass(frozen=True)
class Split:
    examples: Dataset
    batch_size: int


@dataclass(frozen=True)
class Preview:
    """What the samples for a person to look at should show."""

    count: int
    prompts: tuple[str, ...] = ()  # if none, the data's first
    show_real: bool = True
    # For videos:
    prompts_file: str | None = None
    frames: int | None = None
    fps: float | None = None
    size_multiple: int | None = None  # the model's
    in_one_sheet: bool = False  # for tiny clips: real ones and every generator, side by side


@dataclass
class Evaluator:
    """Scores a generator against the data. Each modality adds its own preview."""

    scorer: Scorer | None
    space: LatentSpace
    splits: Mapping[str, Split]  # by stage
    shown: Preview
    held_out: Mapping[str, Split] = field(default_factory=dict)  # by stage, for a loss
    chooser: Literal["scorer", "loss"] | None = "scorer"  # of the best checkpoint
    shuffled_control: bool = False  # `evaluate` also scores clips from others' first frames
    long_rollout: LongRollout | None = None  # `evaluate` also scores a causal model's long clips
    _real: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.space.takes == "classes":
            class_labels(self.shown.prompts, self.splits["generate"].examples.classes)
        elif self.shown.prompts and (self.space.takes == "nothing" or not self.space.encoders):
            raise UserError("generate.prompts is set, but this model has no way to read a prompt.")
        self.plan_preview()

    def plan_preview(self) -> None:
        """Check the preview's settings now, and not after the first epoch."""
        if self.shown.prompts_file or self.shown.frames:
            raise UserError("generate.prompts_file and generate.frames apply to videos alone.")

    @property
    def best_by(self) -> str | None:
        if self.chooser == "scorer":
            return self.scorer.best_by if self.scorer else None
        return self.chooser

    def scores(
        self,
        stage: Stage,
        generator: Generator,
        baseline: str | None = None,
        reference: Callable[[Stage], Tensor] | None = None,
    ) -> Scores:
        """Score one sample for each real example's condition, against those examples.

        A `baseline`'s scores carry its name. `reference` gives features in place of the data's.
        """
        loss = {} if baseline else self._loss(stage, generator)
        if (scorer := self.scorer) is None:
            return loss

        def sample_and_score(shuffled: bool = False) -> Scores:
            return compare(checked(self.features(stage, generator, shuffled)))

        def roll_and_score(rollout: LongRollout) -> Scores:
            measured = checked(self._long_features(stage, generator, rollout))
            at_borders, inside = measured[:, -2:].mean(dim=0).tolist()
            own = {"jump_at_borders": at_borders, "jump_in_chunks": inside}
            return {**compare(measured[:, :-2]), **own}

        def compare(fake: Tensor) -> Scores:
            real = checked(reference(stage)) if reference else self._real_features(stage, scorer)
            return stage.world.on_main(lambda: score(fake, real))

        def score(fake: Tensor, real: Tensor) -> Scores:
            examples, labels = self.splits[stage.name].examples, None
            if self.space.takes != "nothing" and not reference:
                labels = no_labels(len(fake))
            if labels is not None and examples.classes and not examples.text_width:
                labels = labels_of(examples, len(examples))
            return scorer(fake, real, labels)

        scores = stage.scored(sample_and_score)
        if baseline:  # the reference's own scores come once, with the model's
            return {f"{baseline}/{k}": value for k, value in scores.items() if "/" not in k}
        if self.shuffled_control and stage.name == "evaluate":
            control = stage.scored(partial(sample_and_score, shuffled=True))
            scores |= {f"shuffled/{k}": value for k, value in control.items() if "/" not in k}
        if self.long_rollout and stage.name == "evaluate":
            long = stage.scored(partial(roll_and_score, self.long_rollout))
            scores |= {f"long/{k}": value for k, value in long.items() if "/" not in k}
        return loss | scores

    def _loss(self, stage: Stage, generator: Generator) -> Scores:
        """The loss on held-out examples, whose noise is the same at every step."""
        if (split := self.held_out.get(stage.name)) is None:
            return {}

        def losses(indices: list[int], rows: range, shape: Shape) -> Tensor:
            x, cond, *_ = self.space.inputs(split.examples, split.examples.read(indices))
            assert isinstance(cond, Condition)
            device, rng = stage.world.device, stage.rng.fork("loss").at(rows)
            return denoising_loss(generator, x.to(device), cond.to(device), rng)

        return {"loss": float(self._collect(stage, losses, split).mean())}

    def features(self, stage: Stage, generator: Generator, shuffled: bool = False) -> Tensor:
        """Embed a sample for each example. If `shuffled`, it starts from another's first frame."""
        split, scorer = self.splits[stage.name], self.scorer
        assert scorer
        other = partners(len(split.examples)) if shuffled else {}

        def embedded(indices: list[int], rows: range, shape: Shape) -> Tensor:
            cond = self.conditions(split.examples, indices)
            if shuffled:
                theirs = self.conditions(split.examples, [other[index] for index in indices])
                cond = cond.replace(**first_frame.tensors_in(theirs))
            x = replace(generator, shape=shape)(cond.to(stage.world.device), stage.rng.at(rows))
            return scorer.embed(self.space.decode(x))

        return self._collect(stage, embedded, split)

    def _long_features(self, stage: Stage, generator: Generator, rollout: LongRollout) -> Tensor:
        split = self.splits[stage.name]

        def measured(indices: list[int], rows: range, shape: Shape) -> Tensor:
            cond = self.conditions(split.examples, indices).to(stage.world.device)
            own = replace(generator, shape=shape)
            return rollout.measure(own, self.scorer, cond, stage.rng.at(rows))

        return self._collect(stage, measured, split)

    def _collect(self, stage: Stage, function: PerShape, split: Split) -> Tensor:
        shapes = [self.space.shape_of(split.examples, i) for i in range(len(split.examples))]
        return torch.stack(by_shape(stage, function, shapes, split.batch_size))

    def _real_features(self, stage: Stage, scorer: Scorer) -> Tensor:
        split = self.splits[stage.name]
        if stage.name not in self._real:
            self._real[stage.name] = self._collect(
                stage, lambda own, *_: scorer.embed(self.space.real(split.examples, own)), split
            )
        return self._real[stage.name]

    def conditions(self, examples: Dataset, indices: list[int]) -> Condition:
        if len(set(map(examples.shape_of, indices))) > 1:
            return Condition.cat([self.conditions(examples, [index]) for index in indices])
        return self.space.conditions(examples, examples.read(indices))

    def prompt_conditions(self, prompts: tuple[str, ...], examples: Dataset) -> Condition:
        if self.space.encoders and self.space.takes == "text":
            return self.space.encoders.embed(prompts)
        return Condition(label=class_labels(prompts, examples.classes))

    def preview(self, stage: Stage, generators: Mapping[str, Deferred], stem: Path) -> Path:
        """Write samples of each generator, by its role, under `stem` plus a suffix."""
        raise NotImplementedError

    def panels(
        self,
        stage: Stage,
        generators: Mapping[str, Deferred],
        cond: Condition,
        shapes: Sequence[Shape] | None = None,
    ) -> tuple[dict[str, Tensor], SampleMetadata]:
        """Each generator's decoded samples by their title, all from the same noise.

        With `shapes`, each has its own, and all lie on white canvases of one size.
        """
        panels, metadata = {}, SampleMetadata()
        for role, generator in zip(generators, map(built, generators.values()), strict=True):
            title = f"{role}, {(steps := generator.sampler.steps)} step{'s' * (steps > 1)}"
            own = shapes or [generator.shape] * len(cond)
            panels[title] = on_canvas(self.timed(stage, role, generator, cond, own, metadata))
        return panels, metadata

    def timed(
        self,
        stage: Stage,
        role: str,
        generator: Generator,
        cond: Condition,
        shapes: Sequence[Shape],
        metadata: SampleMetadata,
    ) -> list[Tensor]:
        """A decoded sample for each condition. `metadata` gets the time that they took."""
        device = stage.world.device

        def sample(indices: list[int], rows: range, shape: Shape) -> Tensor:
            with metadata.timing(role, len(rows), device, generator.sampler.steps):
                x = replace(generator, shape=shape)(cond[indices].to(device), stage.rng.at(rows))
            return self.space.decode(x)

        return by_shape(stage, sample, shapes, self.splits[stage.name].batch_size)


def by_shape(
    stage: Stage, function: PerShape, shapes: Sequence[Shape], batch_size: int
) -> list[Tensor]:
    """The result of `function` for each example, from batches of one shape on all ranks."""
    results: dict[int, Tensor] = {}

    def call(indices: list[int], shape: Shape, rows: range) -> Tensor:
        places = range(len(results) + rows.start, len(results) + rows.stop)
        return function(indices[rows.start : rows.stop], places, shape)

    for shape, members in Buckets.of(shapes).members().items():
        indices = members.tolist()
        found = stage.collect(partial(call, indices, shape), len(indices), batch_size)
        results.update(zip(indices, found, strict=True))
    return [results[index] for index in range(len(shapes))]


def labels_of(examples: Dataset, limit: int) -> Tensor:
    """The labels of the first `limit` examples."""
    batches = torch.arange(min(limit, len(examples))).split(1 if examples.buckets else 64)
    conds = (examples.read(batch.tolist()).cond for batch in batches)
    return torch.cat(
        [c["label"] if isinstance(c, Condition) else torch.as_tensor(c) for c in conds]
    )
