"""Sounds, speech and a codec's reconstructions, as WAV files."""

from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..pipelines.audio import CodesPipeline, DecoderPipeline
from ..pipelines.lm import LMPipeline
from ..pipelines.long_files import reconstructed
from ..pipelines.sounds import duration_of, write_pieces, write_wav
from ..pipelines.speech import SpeechPipeline
from .modality import Modality


class Audio(Modality):
    name, suffix = "audio", ".wav"
    pipelines: tuple[type, ...] = (LMPipeline,)

    def write(
        self, pipe: Any, prompts: list[str], count: int, options: dict[str, Any], path: Path
    ) -> list[Path]:
        self.check_options(pipe, options)
        captions = [prompt for prompt in prompts for _ in range(count)] or count
        clips, paths = pipe.generate(captions, **options), self.paths(prompts, count, path)
        path.parent.mkdir(parents=True, exist_ok=True)
        for clip, own in zip(clips, paths, strict=True):
            write_wav(clip, own, pipe.sample_rate)
        return paths

    def paths(self, prompts: list[str], count: int, path: Path) -> list[Path]:
        """A file for each clip. Those after the first are numbered from 2."""
        numbers = range(2, max(len(prompts), 1) * count + 1)
        return [path, *(path.with_stem(f"{path.stem}_{n}") for n in numbers)]


class Speech(Audio):
    name, pipelines = "speech", (SpeechPipeline,)


class Reconstructions(Audio):
    pipelines = (CodesPipeline,)

    def write(
        self, pipe: Any, prompts: list[str], count: int, options: dict[str, Any], path: Path
    ) -> list[Path]:
        given: dict[str, Any] = options | ({"prompt": prompts} if prompts else {})
        if (source := given.pop("audio_prompt", None)) is None:
            raise UserError("This model reconstructs audio. Give it a file with --audio-prompt.")
        samples = isinstance(pipe, DecoderPipeline)
        if spare := given.keys() - ({"seed", "steps"} if samples else {"seed"}):
            raise UserError(f"--{min(spare).replace('_', '-')} does not apply to this model.")
        length = duration_of(source) * pipe.sample_rate
        pieces = reconstructed(pipe, source, **(given if samples else {}))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_pieces(pieces, path, pipe.sample_rate, pipe.channels, length)
        return [path]
