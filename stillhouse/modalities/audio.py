"""Sounds, speech and a codec's reconstructions, as audio files."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from ..base.errors import UserError
from ..data.prompts import Prompt
from ..data.rows import tidy
from ..data.speech.lists import OPTIONS, read_speech_list
from ..pipelines.audio import CodesPipeline, DecoderPipeline
from ..pipelines.lm import LMPipeline
from ..pipelines.long_files import reconstructed
from ..pipelines.sound_files import FORMATS, check_format, write_pieces, write_sound
from ..pipelines.sounds import duration_of
from ..pipelines.speech import LONGEST_VOICE_S, SpeechPipeline
from .modality import Modality


class Audio(Modality):
    name, suffix = "audio", ".wav"
    other_suffixes = tuple(FORMATS)[1:]
    pipelines: tuple[type, ...] = (LMPipeline,)

    def write(
        self, pipe: Any, prompts: list[str], count: int, options: dict[str, Any], path: Path
    ) -> list[Path]:
        self.check_options(pipe, options)
        check_format(path, pipe.sample_rate, pipe.channels)
        captions = [prompt for prompt in prompts for _ in range(count)] or count
        clips, paths = pipe.generate(captions, **options), self.paths(prompts, count, path)
        path.parent.mkdir(parents=True, exist_ok=True)
        for clip, own in zip(clips, paths, strict=True):
            write_sound(clip, own, pipe.sample_rate)
        return paths

    def paths(self, prompts: list[str], count: int, path: Path) -> list[Path]:
        """A file for each clip. Those after the first are numbered from 2."""
        numbers = range(2, max(len(prompts), 1) * count + 1)
        return [path, *(path.with_stem(f"{path.stem}_{n}") for n in numbers)]

    def batch_size(self, pipe: Any, options: Mapping[str, Any]) -> int:
        return int(pipe.BATCH_SIZE)

    def save(self, pipe: Any, sample: Tensor, path: Path) -> None:
        write_sound(sample, path, pipe.sample_rate)


class Speech(Audio):
    name, pipelines = "speech", (SpeechPipeline,)
    per_sample = ("voice", "voice_text", "language", "instruct")
    named_by_id = True

    def columns(self, pipe: Any) -> Mapping[str, str]:
        return {name: name for name in OPTIONS}

    def read_list(self, path: Path, used: Collection[str] | None) -> list[Prompt]:
        return read_speech_list(path, used)

    def default_prompts(self, pipe: Any) -> Sequence[str]:
        raise UserError("Give a text to speak with --prompt, or a list with --prompts-file.")

    def check_prompt(self, pipe: Any, prompt: str, options: Mapping[str, Any]) -> None:
        if ("voice" in options) != ("voice_text" in options):
            raise UserError("A voice needs both its audio and voice_text, which is what it says.")
        if (voice := options.get("voice")) and not 0 < duration_of(voice) <= LONGEST_VOICE_S:
            raise UserError(f"The voice {voice} is empty, or longer than {LONGEST_VOICE_S} s.")
        if options.get("language"):
            pipe._language(tidy(options["language"]))
        if "speed" in options and "duration" in options:
            raise UserError("Give a speed or a duration, and not both.")


class Reconstructions(Audio):
    pipelines = (CodesPipeline,)

    def check_options(self, pipe: Any, options: dict[str, Any]) -> None:
        raise UserError(
            "This model reconstructs one file, and makes no folder of samples. Give it "
            "--audio-prompt IN and -o OUT.wav."
        )

    def write(
        self, pipe: Any, prompts: list[str], count: int, options: dict[str, Any], path: Path
    ) -> list[Path]:
        given: dict[str, Any] = options | ({"prompt": prompts} if prompts else {})
        if (source := given.pop("audio_prompt", None)) is None:
            raise UserError("This model reconstructs audio. Give it a file with --audio-prompt.")
        samples = isinstance(pipe, DecoderPipeline)
        if spare := given.keys() - ({"seed", "steps", "temperature"} if samples else {"seed"}):
            raise UserError(f"--{min(spare).replace('_', '-')} does not apply to this model.")
        length = duration_of(source) * pipe.sample_rate
        pieces = reconstructed(pipe, source, **(given if samples else {}))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_pieces(pieces, path, pipe.sample_rate, pipe.channels, length)
        return [path]
