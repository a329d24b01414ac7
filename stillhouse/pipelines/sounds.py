"""Reads waveforms in [-1, 1] from users' inputs, and writes them as files and spectrograms."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.extras import need
from ..data.audio.files import converted, read_audio
from ..data.rows import tidy
from ..losses.spectra import MelConfig

Sound = str | PathLike[str] | Tensor
Sounds = Sound | Sequence[Sound | None]

_SIZE = (640, 160)
_TITLE = 22
_RANGE_DB = 70


def for_each(
    sounds: Sounds | None, what: str, count: int, sample_rate: int, channels: int
) -> list[Tensor]:
    """Read `count` waveforms [C, T] from one sound, or from as many. None gives an empty one."""
    several = isinstance(sounds, list | tuple) or getattr(sounds, "ndim", 0) == 3
    given: list[Any] = list(cast(Any, sounds)) if several else [sounds]
    if len(given) not in (1, count):
        raise UserError(f"{what} must be one sound, or one for each of the {count} prompts.")
    return [waveform(each, what, sample_rate, channels) for each in given] * (count // len(given))


def waveform(sound: Sound | None, what: str, sample_rate: int, channels: int) -> Tensor:
    """Read a waveform [C, T] from a file at any rate, or floats [T] or [C, T] at `sample_rate`."""
    if sound is None:
        return torch.zeros(channels, 0)
    if isinstance(sound, str | PathLike):
        try:
            return converted(*read_audio(Path(sound).expanduser()), sample_rate, channels)
        except Exception as error:  # each decoder has kinds of its own
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot read {sound}: {reason}") from None
    if not isinstance(sound, Tensor | np.ndarray):
        raise UserError(f"{what} takes a file, or floats [C, T], not a {type(sound).__name__}.")
    wav = torch.atleast_2d(torch.as_tensor(sound).detach().cpu())
    if wav.ndim > 2 or len(wav) > 8 or not (wav.is_floating_point() and wav.isfinite().all()):
        raise UserError(
            f"{what} takes a file, or finite floats [C, T], not {wav.dtype} {list(wav.shape)}."
        )
    return converted(wav.float(), sample_rate, sample_rate, channels)


def write_clips(
    clips: Mapping[str, Tensor], stem: Path, sample_rate: int, caption: str | None = None
) -> None:
    """Write `stem`_NAME.wav for each clip, one picture of their spectrograms, and any caption."""
    for name, wav in clips.items():
        write_wav(wav, stem.with_name(f"{stem.name}_{name}.wav"), sample_rate)
    with files.replacing(stem.with_suffix(".png")) as partial:
        spectrograms(clips, sample_rate).save(partial, "PNG")
    if caption:
        files.write_text(stem.with_suffix(".txt"), tidy(caption) + "\n")


def write_wav(wav: Tensor, path: Path, sample_rate: int) -> None:
    """Write a waveform [C, T] as a 16-bit WAV file."""
    samples = wav.detach().float().cpu().nan_to_num().clamp(-1, 1).T.numpy()
    with files.replacing(path) as partial, partial.open("wb") as file:
        need("soundfile").write(file, samples, sample_rate, "PCM_16", format="WAV")


def spectrograms(clips: Mapping[str, Tensor], sample_rate: int) -> Image.Image:
    """Titled mel spectrograms, one above the other, on the first one's scale."""
    hop = max(sample_rate // 200, 1)
    mel = MelConfig(
        sample_rate=sample_rate, n_fft=8 * hop, hop_length=hop, n_mels=96, floor_level=1e-9
    )
    levels = {
        name: 10 * mel.spectrogram(x.mean(0, True).nan_to_num())[0] for name, x in clips.items()
    }
    top, (width, height) = next(iter(levels.values())).max(), _SIZE
    sheet = Image.new("RGB", (width, len(clips) * (height + _TITLE)), "white")
    for row, (name, decibels) in enumerate(levels.items()):
        grey = (255 * (1 + (decibels - top) / _RANGE_DB)).clamp(0, 255).flip(0).to(torch.uint8)
        picture = ImageOps.colorize(Image.fromarray(grey.numpy()), "black", "yellow", "crimson")
        y = row * (height + _TITLE)
        sheet.paste(picture.resize(_SIZE), (0, y + _TITLE))
        ImageDraw.Draw(sheet).text((4, y + 2), name, "black", ImageFont.load_default(15))
    return sheet
