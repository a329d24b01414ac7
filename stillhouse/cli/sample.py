"""`stillhouse sample`."""

import inspect
import math
from pathlib import Path
from typing import Any

from torch import Tensor

from ..base.errors import UserError
from ..pipelines.audio import CodecPipeline, CodesPipeline, DecoderPipeline
from ..pipelines.images import ImagePipeline
from ..pipelines.lm import LMPipeline
from ..pipelines.loading import load
from ..pipelines.movies import tiled_frames, write_mp4
from ..pipelines.pictures import tile
from ..pipelines.sounds import waveform, write_wav
from ..pipelines.speech import SpeechPipeline
from ..pipelines.videos import VideoPipeline

_RESULTS = {
    ImagePipeline: ("images", ".png"),
    VideoPipeline: ("videos", ".mp4"),
    CodesPipeline: ("audio", ".wav"),
    LMPipeline: ("audio", ".wav"),
    SpeechPipeline: ("speech", ".wav"),
}


def write_samples(
    ref: str,
    prompts: list[str],
    count: int,
    output: Path,
    loading: dict[str, Any],
    sampling: dict[str, Any],
) -> None:
    if output.suffix.lower() not in (".png", ".mp4", ".wav"):
        raise UserError(f"{output} must end in .png for images, .mp4 for videos or .wav for audio.")
    pipe = load(ref, **loading)
    made, suffix = next(result for kind, result in _RESULTS.items() if isinstance(pipe, kind))
    if output.suffix.lower() != suffix:
        raise UserError(f"This model makes {made}, so {output} must end in {suffix}.")
    given = {key: value for key, value in sampling.items() if value is not None}
    if isinstance(pipe, CodesPipeline):
        return _reconstruct(pipe, given | ({"prompt": prompts} if prompts else {}), output)
    for key in given.keys() - inspect.signature(pipe.generate).parameters.keys():
        raise UserError(f"This model makes {made}, so --{key.replace('_', '-')} does not apply.")
    if isinstance(pipe, LMPipeline | SpeechPipeline):
        captions: Any = [prompt for prompt in prompts for _ in range(count)] or count
        return _write_wavs(pipe.generate(captions, **given), output, pipe.sample_rate)
    if bool(prompts) == (pipe.model.takes == "nothing"):
        raise UserError(
            "This model is unconditional: leave --prompt out." if prompts else "Give a --prompt."
        )
    prompts = [prompt for prompt in prompts for _ in range(count)]
    output.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(pipe, VideoPipeline):
        streams = pipe.model.causal and not given.keys() & {"guidance", "negative_prompt"}
        chunks = pipe.stream(prompts, **given) if streams else [pipe.generate(prompts, **given)]
        write_mp4(tiled_frames(chunks), output, pipe.fps)
    else:
        images = pipe.generate(prompts or count, **given)
        tile(images, columns=math.ceil(math.sqrt(len(images)))).save(output, "PNG")
    print(output)


def _reconstruct(
    pipe: CodecPipeline | DecoderPipeline, given: dict[str, Any], output: Path
) -> None:
    if (source := given.pop("audio_prompt", None)) is None:
        raise UserError("This model reconstructs audio. Give it a file with --audio-prompt.")
    takes = {"seed", "steps"} if isinstance(pipe, DecoderPipeline) else {"seed"}
    if spare := given.keys() - takes:
        raise UserError(f"--{min(spare).replace('_', '-')} does not apply to this model.")
    wav = waveform(source, "--audio-prompt", pipe.sample_rate, pipe.channels)
    codes = pipe.encode(wav[None])
    result = (
        pipe.decode(codes, **given) if isinstance(pipe, DecoderPipeline) else pipe.decode(codes)
    )
    _write_wavs([result[0, :, : wav.shape[1]]], output, pipe.sample_rate)


def _write_wavs(clips: list[Tensor], output: Path, sample_rate: int) -> None:
    """The first is `output`, and the others are numbered from 2."""
    output.parent.mkdir(parents=True, exist_ok=True)
    for number, clip in enumerate(clips, start=1):
        path = output if number == 1 else output.with_stem(f"{output.stem}_{number}")
        write_wav(clip, path, sample_rate)
        print(path)
