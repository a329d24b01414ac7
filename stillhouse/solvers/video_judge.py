"""A judge that shows its samples as MP4 files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from torch import Tensor

from ..base import files
from ..engine.solver import Stage
from ..pipelines.movies import tiled_frames, write_mp4
from ..pipelines.pictures import side_by_side
from ..sampling.samplers import FlowSampler
from .judge import Generator, Judge

_NAME_LETTERS = 40


@dataclass(frozen=True)
class Shot:
    """A clip to render."""

    caption: str
    shape: tuple[int, ...]  # in the model's space
    steps: int | None = None  # None: the sampler's own


@dataclass
class VideoJudge(Judge):
    fps: float = 16.0
    shots: Sequence[Shot] = ()
    shape: tuple[int, ...] = ()  # of the data's first captions, which stand in for no shots
    in_one_sheet: bool = False  # for tiny clips: real ones and every generator, side by side

    def picture(self, stage: Stage, generators: Mapping[str, Generator], stem: Path) -> Path:
        """A folder with a clip for each shot, from the last generator. A shot keeps its noise."""
        if self.in_one_sheet:
            return super().picture(stage, generators, stem)
        shots, _ = self._shots
        alike = defaultdict(list)  # the ranks of a sharded model must make the same passes
        for number, shot in enumerate(shots):
            alike[shot.shape, shot.steps].append(number)
        stem.mkdir(exist_ok=True)
        for numbers in alike.values():
            render = partial(self._render, stage, list(generators.values())[-1], stem, numbers)
            stage.share(render, len(numbers), stage.world.size)
        if stage.world.is_main:
            rows = [{"file_name": _name(n, s), "caption": s.caption} for n, s in enumerate(shots)]
            files.write_json(stem / "captions.json", rows)
        return stem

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

    def _render(
        self,
        stage: Stage,
        generator: Generator,
        folder: Path,
        numbers: list[int],
        rows: range,
        own: bool,
    ) -> None:
        number, (shots, conds) = numbers[rows.start], self._shots
        shot, model, own_shape = shots[number], generator.model, generator.model.shape
        if isinstance(generator.sampler, FlowSampler):  # a student has steps of its own
            generator = replace(generator, sampler=generator.sampler.adjusted(shot.steps, None))
        rng = stage.rng.at(range(number, number + 1))
        model.shape = shot.shape  # in place, as a copy of a sharded model would not run
        try:
            x = generator(conds[number][None].to(rng.device), rng)
        finally:
            model.shape = own_shape
        if own:
            write_mp4(tiled_frames([self.space.pixels(x)]), folder / _name(number, shot), self.fps)

    def _write(self, panels: Mapping[str, Tensor], names: list[str], stem: Path) -> Path:
        count = next(iter(panels.values())).shape[2]
        frames = ({title: x[:, :, t] for title, x in panels.items()} for t in range(count))
        path = stem.with_suffix(".mp4")
        write_mp4((side_by_side(frame, names) for frame in frames), path, self.fps)
        return path


def _name(number: int, shot: Shot) -> str:
    words = re.findall(r"\w+", shot.caption[:_NAME_LETTERS])
    return "_".join([f"{number:03d}", *words]) + ".mp4"
