"""Sounds, speech and a codec's reconstructions, as WAV files."""

from pathlib import Path
from typing import Any

from torch import Tensor

from ..base.errors import UserError
from ..pipelines.audio import CodesPipeline, DecoderPipeline
from ..pipelines.lm import LMPipeline
from ..pipelines.sounds import waveform, write_wav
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
        return _write_wavs(pipe.generate(captions, **options), path, pipe.sample_rate)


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
        wav = waveform(source, "--audio-prompt", pipe.sample_rate, pipe.channels)
        result = pipe.decode(pipe.encode(wav[None]), **(given if samples else {}))
        return _write_wavs([result[0, :, : wav.shape[1]]], path, pipe.sample_rate)


def _write_wavs(clips: list[Tensor], first: Path, sample_rate: int) -> list[Path]:
    """Write a file for each clip. Those after the first are numbered from 2."""
    first.parent.mkdir(parents=True, exist_ok=True)
    paths = [first, *(first.with_stem(f"{first.stem}_{n}") for n in range(2, len(clips) + 1))]
    for clip, path in zip(clips, paths, strict=True):
        write_wav(clip, path, sample_rate)
    return paths
