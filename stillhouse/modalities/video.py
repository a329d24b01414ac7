"""A judge that shows its samples as MP4 files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from torch import Tensor

from ..base import files
from ..base.layout import TEACHER
from ..base.rng import Rng, seed_from
from ..engine.solver import Stage
from ..pipelines.movies import tiled_frames, write_mp4
from ..pipelines.pictures import side_by_side
from ..reports.sample_metadata import SampleMetadata, read_metadata
from ..sampling.samplers import FlowSampler
from .evaluator import Deferred, Evaluator, Generator, built

_NAME_LETTERS = 40


@dataclass(frozen=True)
class Shot:
    """A clip to render."""

    caption: str
    shape: tuple[int, ...]  # in the model's space
    steps: int | None = None  # None: the sampler's own


@dataclass
class VideoEvaluator(Evaluator):
    fps: float = 16.0
    shots: Sequence[Shot] = ()
    shape: tuple[int, ...] = ()  # of the data's first captions, which stand in for no shots
    in_one_sheet: bool = False  # for tiny clips: real ones and every generator, side by side

    def picture(self, stage: Stage, generators: Mapping[str, Deferred], stem: Path) -> Path:
        """A folder with a clip for each shot, from the last generator. A shot keeps its noise.

        A teacher's clips never change, so they are rendered once, into a folder of their own.
        """
        if self.in_one_sheet:
            return super().picture(stage, generators, stem)
        (shots, _), (role, generator) = self._shots, list(generators.items())[-1]
        metadata, taught = (
            SampleMetadata(key=f"{seed_from(shots, stage.rng.key):x}"),
            stem.with_name(TEACHER),
        )
        if TEACHER in generators:
            if (earlier := stage.world.on_main(lambda: read_metadata(taught))).key == metadata.key:
                metadata = earlier
            else:
                self._render_all(stage, TEACHER, built(generators[TEACHER]), taught, metadata)
        self._render_all(stage, role, built(generator), stem, metadata)
        return stem

    def _render_all(
        self, stage: Stage, role: str, generator: Generator, folder: Path, metadata: SampleMetadata
    ) -> None:
        shots, conds = self._shots
        alike = defaultdict(list)  # the ranks of a sharded model must make the same passes
        for number, shot in enumerate(shots):
            alike[shot.shape, shot.steps].append(number)

        def render(numbers: list[int], rows: range, own: bool) -> None:
            shot, rng = shots[n := numbers[rows.start]], stage.rng.at(range(n, n + 1))
            with metadata.timing(role, 1, rng.device, generator.sampler.steps):
                x = _clip(generator, shot, conds[n], rng)
            if own:
                write_mp4(tiled_frames([self.space.pixels(x)]), folder / _name(n, shot), self.fps)

        folder.mkdir(exist_ok=True)
        for numbers in alike.values():
            stage.share(partial(render, numbers), len(numbers), stage.world.size)
        if stage.world.is_main:
            rows = [{"file_name": _name(n, s), "caption": s.caption} for n, s in enumerate(shots)]
            files.write_json(folder / "captions.json", rows)
            metadata.write(folder)

    @cached_property
    def _shots(self) -> tuple[Sequence[Shot], list[Tensor]]:
        """With their conditions, so that a text encoder is needed only once."""
        examples, encoders = self.splits["generate"].examples, self.space.encoders
        if self.shots and encoders:
            conds = [encoders.embed_one(shot.caption) for shot in self.shots]
            if examples.text_width:
                encoders.unload_text_encoder()
            return self.shots, conds
        first = list(range(min(self.num_shown, len(examples))))
        conds = list(self.space.conditions(examples, examples.read(first).cond))
        return [Shot(caption, self.shape) for caption in examples.captions(first)], conds

    def _write(self, panels: Mapping[str, Tensor], names: list[str], stem: Path) -> Path:
        count = next(iter(panels.values())).shape[2]
        frames = ({title: x[:, :, t] for title, x in panels.items()} for t in range(count))
        path = stem.with_suffix(".mp4")
        write_mp4((side_by_side(frame, names) for frame in frames), path, self.fps)
        return path


def _clip(generator: Generator, shot: Shot, cond: Tensor, rng: Rng) -> Tensor:
    if isinstance(generator.sampler, FlowSampler):  # a student has steps of its own
        generator = replace(generator, sampler=generator.sampler.adjusted(shot.steps, None))
    model, own_shape = generator.model, generator.model.shape
    model.shape = shot.shape  # in place, as a copy of a sharded model would not run
    try:
        return generator(cond[None].to(rng.device), rng)
    finally:
        model.shape = own_shape


def _name(number: int, shot: Shot) -> str:
    words = re.findall(r"\w+", shot.caption[:_NAME_LETTERS])
    return "_".join([f"{number:03d}", *words]) + ".mp4"
