"""How any distilled model is judged: beside its teacher, and beside a control."""

from dataclasses import dataclass, replace
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from ..base.rng import Rng
from ..base.tensors import write_tensors
from ..engine.solver import Scores, Stage
from ..models.base import Denoiser
from ..sampling.samplers import FewStepSampler, FlowSampler
from .evaluator import Evaluator, Generator


@dataclass(frozen=True)
class Comparison:
    evaluator: Evaluator
    teacher: Denoiser
    teacher_sampler: FlowSampler
    sampler: FewStepSampler  # the student's

    def scores(self, stage: Stage, student: Denoiser) -> Scores:
        generators = self._generators(student)
        scores = self.evaluator.scores(stage, generators.pop("student"))
        if self.evaluator.reference:
            del generators["teacher"]
        if stage.name == "evaluate":
            for baseline, generator in generators.items():
                scores |= self.evaluator.scores(stage, generator, baseline)
        return scores

    def picture(self, stage: Stage, student: Denoiser, stem: Path) -> Path:
        return self.evaluator.picture(stage, self._generators(student), stem)

    def teacher_features(self, cache: Path, stage: Stage) -> Tensor:
        """Of its samples for the `evaluate` split, on noise that no other samples share."""
        if not stage.world.on_main(cache.exists):
            own = replace(stage, name="evaluate", rng=Rng("teacher", device=stage.world.device))
            features = self.evaluator.features(own, Generator(self.teacher_sampler, self.teacher))
            cache.parent.mkdir(parents=True, exist_ok=True)
            stage.world.on_main(lambda: write_tensors({"features": features}, cache, {}))
        return stage.world.on_main(lambda: load_file(cache)["features"])

    def _generators(self, student: Denoiser) -> dict[str, Generator]:
        """The control, `undistilled`, is the teacher on the student's budget of passes."""
        steps = self.sampler.steps
        hurried = replace(self.teacher_sampler, method="euler", steps=steps, guidance=1.0)
        return {
            "teacher": Generator(self.teacher_sampler, self.teacher),
            "undistilled": Generator(hurried, self.teacher),
            "student": Generator(self.sampler, student),
        }
