"""How any distilled model is evaluated: beside its teacher, and beside a control."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from ..base.rng import Rng
from ..base.tensors import write_tensors
from ..engine.solver import Scores, Stage
from ..sampling.generator import Generator
from ..sampling.samplers import FlowSampler
from .evaluator import Evaluator


@dataclass(frozen=True)
class Comparison:
    evaluator: Evaluator
    teacher: Generator
    student: Generator
    teacher_cache: Path | None = None  # if set, the teacher's samples stand in for the data

    @property
    def best_by(self) -> str | None:
        return self.evaluator.best_by

    def scores(self, stage: Stage) -> Scores:
        """Score the student, and in the stage `evaluate` its baselines too."""
        generators, reference = self._generators(), None
        if self.teacher_cache:
            reference, _ = self._teacher_features, generators.pop("teacher")
        scores = self.evaluator.scores(stage, generators.pop("student"), None, reference)
        for baseline, generator in generators.items() if stage.name == "evaluate" else ():
            scores |= self.evaluator.scores(stage, generator, baseline, reference)
        return scores

    def preview(self, stage: Stage, stem: Path) -> Path:
        """Write samples of the teacher, the control and the student, side by side."""
        return self.evaluator.preview(stage, self._generators(), stem)

    def _teacher_features(self, stage: Stage) -> Tensor:
        """The features of the teacher's samples for the `evaluate` split, on noise of their own."""
        cache = self.teacher_cache
        assert cache
        if not stage.world.on_main(cache.exists):
            own = replace(stage, name="evaluate", rng=Rng("teacher", device=stage.world.device))
            features, sound = own.watch(lambda: self.evaluator.features(own, self.teacher))
            if not sound:  # so that no cache keeps them, and no score counts against them
                return features * math.nan
            cache.parent.mkdir(parents=True, exist_ok=True)
            stage.world.on_main(lambda: write_tensors({"features": features}, cache, {}))
        return stage.world.on_main(lambda: load_file(cache)["features"])

    def _generators(self) -> dict[str, Generator]:
        """The generators by role. `undistilled` is the teacher, in the student's steps."""
        own = self.teacher.sampler
        assert isinstance(own, FlowSampler)
        # Embedded guidance costs no second pass, so the control keeps it.
        embeds = self.teacher.model.embedded_guidance and self.teacher.negative is None
        steps, guidance = self.student.sampler.steps, own.guidance if embeds else 1.0
        hurried = replace(own, method="euler", steps=steps, guidance=guidance)
        return {
            "teacher": self.teacher,
            "undistilled": replace(self.teacher, sampler=hurried),
            "student": self.student,
        }


@dataclass(frozen=True)
class Alone:
    """Stands in for a `Comparison` where a few-step model was trained with no teacher."""

    evaluator: Evaluator
    student: Generator

    @property
    def best_by(self) -> str | None:
        return self.evaluator.best_by

    def scores(self, stage: Stage) -> Scores:
        return self.evaluator.scores(stage, self.student)

    def preview(self, stage: Stage, stem: Path) -> Path:
        return self.evaluator.preview(stage, {"student": self.student}, stem)
