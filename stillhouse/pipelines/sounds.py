"""Reads waveforms in [-1, 1] from users' inputs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ..base.errors import UserError
from ..data.audio.files import converted, read_audio, read_header

logger = logging.getLogger(__name__)

Sound = str | PathLike[str] | Tensor
Sounds = Sound | Sequence[Sound | None]


def for_each(
    sounds: Sounds | None,
    what: str,
    count: int,
    sample_rate: int,
    channels: int,
    longest_s: float,
    cut: bool = False,
) -> list[Tensor]:
    """Read `count` waveforms [C, T] from one sound, or from as many. None gives an empty one.

    A sound beyond `longest_s` is refused, or with `cut`, read up to there.
    """
    several = isinstance(sounds, list | tuple) or getattr(sounds, "ndim", 0) == 3
    given: list[Any] = list(cast(Any, sounds)) if several else [sounds]
    if len(given) not in (1, count):
        raise UserError(f"{what} must be one sound, or one for each of the {count} prompts.")
    wavs = []
    for sound in given:
        if is_file := isinstance(sound, str | PathLike):
            seconds = duration_of(sound)
        else:
            wav = _floats(sound, what)
            seconds = wav.shape[1] / sample_rate
        if seconds > longest_s:
            lasts = f"{sound if is_file else 'this one'} lasts {seconds:,.1f} s"
            if not cut:
                raise UserError(f"{what} must be at most {longest_s:g} s long, and {lasts}.")
            logger.warning(
                "Only the first %.1f s of a %s are used, and %s.", longest_s, what, lasts
            )
        if is_file:
            wavs.append(read_sound(sound, 0, longest_s, sample_rate, channels))
        else:
            wav = wav[:, : round(longest_s * sample_rate)].float()
            wavs.append(converted(wav, sample_rate, sample_rate, channels))
    return wavs * (count // len(given))


def duration_of(path: str | PathLike[str]) -> float:
    """A file's length in seconds, from its header."""
    with reading_sound(path) as file:
        return read_header(file).duration


def read_sound(
    path: str | PathLike[str], start_s: float, duration_s: float, sample_rate: int, channels: int
) -> Tensor:
    """Read part of a file at any rate, as a waveform [C, T] at `sample_rate`."""
    with reading_sound(path) as file:
        return converted(*read_audio(file, start_s, duration_s), sample_rate, channels)


@contextmanager
def reading_sound(path: str | PathLike[str]) -> Iterator[Path]:
    try:
        yield Path(path).expanduser()
    except Exception as error:  # each decoder has kinds of its own
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {reason}") from None


def _floats(sound: object, what: str) -> Tensor:
    """Check floats [T] or [C, T], and return them as [C, T]. None gives an empty waveform."""
    if sound is None:
        return torch.zeros(1, 0)
    if not isinstance(sound, Tensor | np.ndarray):
        raise UserError(f"{what} takes a file, or floats [C, T], not a {type(sound).__name__}.")
    wav: Tensor = torch.atleast_2d(torch.as_tensor(sound).detach().cpu())
    if wav.ndim > 2 or len(wav) > 8 or not (wav.is_floating_point() and wav.isfinite().all()):
        raise UserError(
            f"{what} takes a file, or finite floats [C, T], not {wav.dtype} {list(wav.shape)}."
        )
    return wav
