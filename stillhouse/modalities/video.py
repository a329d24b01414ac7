"""Videos [C, F, H, W], previewed as MP4 files."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from ..base import files
from ..base.condition import Condition
from ..base.errors import UserError
from ..base.extras import need
from ..base.layout import TEACHER
from ..base.once import once
from ..base.rng import seed_from
from ..data.prompts import Prompt, read_prompts
from ..engine.solver import Stage
from ..pipelines.given_pictures import check_picture
from ..pipelines.movies import tiled_frames, write_mp4
from ..pipelines.pictures import side_by_side
from ..pipelines.sizes import sized
from ..pipelines.videos import DEFAULT_FPS, VideoPipeline
from ..reports.sample_metadata import SampleMetadata, read_metadata
from ..sampling.generator import Generator
from ..sampling.samplers import FewStepSampler
from .evaluator import Deferred, built
from .image import ImageEvaluator
from .modality import DenoisedModality

_NAME_LETTERS = 40
_NOT_STREAMED = {"guidance", "guidance_2", "negative_prompt", "image"}  # for `generate` to refuse


@dataclass(frozen=True)
class Shot:
    """A clip to render."""

    caption: str
    shape: tuple[int, ...]  # in the model's space
    steps: int | None = None  # None: the sampler's own


class VideoEvaluator(ImageEvaluator):
    def plan_preview(self) -> None:
        """Read the prompts to render, and check the size of each."""
        need("av")
        shown, space = self.shown, self.space
        prompts = [Prompt(text, "generate.prompts") for text in shown.prompts]
        if shown.prompts_file:
            prompts += read_prompts(Path(shown.prompts_file).expanduser())
        if prompts and not space.encoders:
            raise UserError(
                "There are prompts to render, but this model has no way to read a prompt."
            )

        def shape(where: str, height: int | None, width: int | None, frames: int | None) -> Any:
            try:
                return sized(
                    space.shape, shown.size_multiple, space.encoders, height, width, frames
                )
            except UserError as error:
                raise UserError(f"{where}{error}") from None

        self._usual_shape = shape("generate.", None, None, shown.frames)
        self._prompted = []
        for p in prompts:
            own = shape(f"{p.where}: ", p.height, p.width, p.num_frames or shown.frames)
            self._prompted.append(Shot(p.caption, own, p.num_inference_steps))

    @property
    def _fps(self) -> float:
        return self.shown.fps or DEFAULT_FPS

    def preview(self, stage: Stage, generators: Mapping[str, Deferred], stem: Path) -> Path:
        """Write a folder with a clip for each shot, from the last generator.

        A shot keeps its noise. A teacher's clips never change, so they are rendered once, into a
        folder of their own.
        """
        if self.shown.in_one_sheet and not self._prompted and self._usual_shape == self.space.shape:
            return super().preview(stage, generators, stem)
        (shots, _), (role, generator) = self._shots, list(generators.items())[-1]
        metadata = SampleMetadata(key=f"{seed_from(shots, stage.rng.key):x}")
        if TEACHER in generators:
            taught = stem.with_name(TEACHER)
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
                x = _for_shot(generator, shot)(conds[n].to(rng.device), rng)
            if own:
                write_mp4(tiled_frames([self.space.decode(x)]), folder / _name(n, shot), self._fps)

        folder.mkdir(exist_ok=True)
        for numbers in alike.values():
            stage.share(partial(render, numbers), len(numbers), stage.world.data_size)
        if stage.world.is_main:
            rows = [{"file_name": _name(n, s), "caption": s.caption} for n, s in enumerate(shots)]
            files.write_json(folder / "captions.json", rows)
            metadata.write(folder)

    @cached_property
    def _shots(self) -> tuple[list[Shot], list[Condition]]:
        """The shots with their conditions, so that a text encoder is needed only once."""
        examples, encoders = self.splits["generate"].examples, self.space.encoders
        if self._prompted and encoders:
            conds = encoders.embed_each([shot.caption for shot in self._prompted])
            if examples.text_width:
                encoders.unload_text_encoder()
            needs_one = self.space.first_frame and self.space.first_frame.as_channels
            return self._prompted, self._started(self._prompted, conds) if needs_one else conds
        first = list(range(min(self.shown.count, len(examples))))
        if self.space.buckets:
            shapes = [self.space.shape_of(examples, index) for index in first]
            if self.shown.frames:
                shapes = [(*self._usual_shape[:2], *shape[2:]) for shape in shapes]
            shots = list(map(Shot, examples.captions(first), shapes))
            conds = [self.conditions(examples, [index]) for index in first]
        else:
            cond = self.conditions(examples, first)
            shots = [Shot(caption, self._usual_shape) for caption in examples.captions(first)]
            conds = [cond[row : row + 1] for row in first]
        longer = self.space.first_frame and self.shown.frames
        return shots, self._started(shots, conds) if longer else conds

    def _started(self, shots: list[Shot], conds: list[Condition]) -> list[Condition]:
        """Give the shots the first frames of the `generate` split's clips, in turn."""
        examples, started = self.splits["generate"].examples, []
        for number, (shot, cond) in enumerate(zip(shots, conds, strict=True)):
            rows = examples.read([number % len(examples)])
            started.append(cond.replace(**self.space.first_frames(examples, rows, shot.shape)))
        return started

    def write_sheet(self, panels: Mapping[str, Tensor], names: list[str], stem: Path) -> Path:
        count = next(iter(panels.values())).shape[2]
        frames = ({title: x[:, :, t] for title, x in panels.items()} for t in range(count))
        path = stem.with_suffix(".mp4")
        write_mp4((side_by_side(frame, names) for frame in frames), path, self._fps)
        return path


class Videos(DenoisedModality):
    name, suffix, axes, usual_model = "videos", ".mp4", 4, "wan/small"
    pipelines, Evaluator = (VideoPipeline,), VideoEvaluator
    needs_text = True

    def pictures(self, samples: Tensor) -> list[Tensor]:
        """The first, the middle and the last frame."""
        return list(samples[:, :, [0, samples.shape[2] // 2, -1]].unbind(dim=2))

    def columns(self, pipe: Any) -> Mapping[str, str]:
        return {**super().columns(pipe), **({"image": "image"} if pipe.model.first_frame else {})}

    def read_list(self, path: Path, used: Collection[str] | None) -> list[Prompt]:
        """Read prompts. The path in a row's `image` starts from the list's folder."""
        prompts = super().read_list(path, used)
        for prompt in prompts if used is None or "image" in used else ():
            if not isinstance(name := prompt.cells.pop("image", None) or "", str):
                raise UserError(f"{prompt.where}: image must be a path, not {name!r:.60}.")
            if name.strip():
                prompt.cells["image"] = path.parent / Path(name.strip()).expanduser()
        return prompts

    def check_prompt(self, pipe: Any, prompt: str, options: Mapping[str, Any]) -> None:
        super().check_prompt(pipe, prompt, options)
        if "image" in options:
            once(check_picture, options["image"])

    def render(
        self, pipe: Any, prompts: list[str] | int, options: dict[str, Any], path: Path
    ) -> None:
        streams = pipe.model.causal and not options.keys() & _NOT_STREAMED
        chunks = pipe.stream(prompts, **options) if streams else [pipe.generate(prompts, **options)]
        write_mp4(tiled_frames(chunks), path, pipe.fps)

    def save(self, pipe: Any, sample: Tensor, path: Path) -> None:
        write_mp4(tiled_frames([sample[None]]), path, pipe.fps)


def _for_shot(generator: Generator, shot: Shot) -> Generator:
    sampler = generator.sampler
    if not isinstance(sampler, FewStepSampler):  # which has its own steps
        sampler = sampler.adjusted(shot.steps, None)
    return replace(generator, sampler=sampler, shape=shot.shape)


def _name(number: int, shot: Shot) -> str:
    words = re.findall(r"\w+", shot.caption[:_NAME_LETTERS])
    return "_".join([f"{number:03d}", *words]) + ".mp4"
