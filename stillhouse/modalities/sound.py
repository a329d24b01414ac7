"""Sounds that a denoiser makes, previewed as audio files with their spectrograms."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ..base.condition import Condition
from ..data.batch import Dataset
from ..data.prompts import Prompt
from ..data.rows import positive_number
from ..engine.solver import Stage
from ..pipelines.sound_pipeline import SoundPipeline
from ..pipelines.sound_space import SoundSpace
from ..reports.sample_metadata import SampleMetadata
from .audio import Audio
from .evaluator import Deferred, Evaluator, built
from .modality import DenoisedModality
from .sound_previews import write_clips


class SoundEvaluator(Evaluator):
    space: SoundSpace

    def prompt_conditions(self, prompts: tuple[str, ...], examples: Dataset) -> Condition:
        return self.space.described(prompts)

    def preview(self, stage: Stage, generators: Mapping[str, Deferred], stem: Path) -> Path:
        """Write each caption, any real clip of it, each generator's, and their spectrograms."""
        space, prompts, metadata = self.space, self.shown.prompts, SampleMetadata()
        examples = self.splits[stage.name].examples
        rows = list(range(len(prompts) or min(self.shown.count, len(examples))))
        if prompts:
            cond, shapes = space.described(prompts), [space.shape] * len(rows)
        else:
            cond = self.conditions(examples, rows)
            shapes = [space.shape_of(examples, row) for row in rows]

        made = {
            role: self.timed(stage, role, built(each), cond, shapes, metadata)
            for role, each in generators.items()
        }

        def write() -> Path:
            stem.mkdir(exist_ok=True)
            has_real = self.shown.show_real and examples.has_samples and not prompts
            for row, caption in zip(rows, prompts or examples.captions(rows), strict=True):
                clips = {"real": space.real(examples, [row])[0].cpu()} if has_real else {}
                clips |= {role: wavs[row].cpu() for role, wavs in made.items()}
                write_clips(clips, stem / f"{row:03d}", space.format.sample_rate, caption)
            metadata.write(stem)
            return stem

        return stage.world.on_main(write)


class Sounds(Audio, DenoisedModality):
    name, needs_text, usual_model = "sounds", True, "sound_dit/tiny"
    pipelines, Evaluator = (SoundPipeline,), SoundEvaluator

    def write(
        self, pipe: Any, prompts: list[str], count: int, options: dict[str, Any], path: Path
    ) -> list[Path]:
        return super().write(pipe, prompts or [*self.default_prompts(pipe)], count, options, path)

    def batch_size(self, pipe: Any, options: Mapping[str, Any]) -> int:
        return DenoisedModality.batch_size(self, pipe, options)

    def columns(self, pipe: Any) -> Mapping[str, str]:
        return {**super().columns(pipe), "duration": "duration"}

    def read_list(self, path: Path, used: Collection[str] | None) -> list[Prompt]:
        def parsed(prompt: Prompt) -> Prompt:
            text = "" if (cell := prompt.cells.get("duration")) is None else str(cell).strip()
            seconds = positive_number(text, "duration", prompt.where) if text else None
            return replace(prompt, cells=prompt.cells | {"duration": seconds})

        return list(map(parsed, super().read_list(path, used)))

    def pictures(self, samples: Tensor) -> list[Tensor]:
        return []
