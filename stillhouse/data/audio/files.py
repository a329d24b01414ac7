"""Reading part of an audio file, by seeking to it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...base.extras import need

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff")
# libsndfile cannot read the first two, and scans the whole of an MP3 file to open it.
_BY_FFMPEG = (".m4a", ".aac", ".mp3")
_UNKNOWN_LENGTH = 1 << 62  # as in a FLAC file that was written to a pipe
_RUN_UP_S = 1.0  # a lossy frame depends on those before it; in a lean MP3, on many


class Header(NamedTuple):
    duration: float  # seconds
    sample_rate: int


def read_header(path: Path) -> Header:
    """Read a file's duration and sample rate.

    This and `read_audio` raise the decoders' own errors, which are of many kinds.
    """
    with path.open("rb", buffering=0) as file:
        if sound := _sound_file(path, file):
            with sound:
                return Header(sound.frames / sound.samplerate, sound.samplerate)
        with need("av", extra="audio").open(file) as container:
            stream = _audio_stream(container)
            if not stream.duration:
                count = sum(frame.samples for frame in container.decode(stream))
                return Header(count / stream.rate, stream.rate)
            return Header(float(stream.duration * stream.time_base), stream.rate)


def read_audio(
    path: Path, start_s: float = 0, duration_s: float | None = None
) -> tuple[Tensor, int]:
    """Read finite samples [C, T], fewer than asked for at the file's end, and their rate."""
    with path.open("rb", buffering=0) as file:
        if sound := _sound_file(path, file):
            with sound:
                rate = sound.samplerate
                sound.seek(min(round(start_s * rate), sound.frames))
                count = -1 if duration_s is None else round(duration_s * rate)
                samples = sound.read(count, "float32", always_2d=True).T
        else:
            samples, rate = _by_ffmpeg(file, start_s, duration_s)
    return torch.from_numpy(np.ascontiguousarray(samples)).nan_to_num(0, 0, 0), rate


def converted(wav: Tensor, rate: int, to_rate: int, channels: int) -> Tensor:
    """Convert audio [C, T] to another sample rate and number of channels.

    Mono is the mean of all channels; more take the first ones, repeating if need be.
    """
    wav = wav.mean(dim=0, keepdim=True) if channels == 1 else wav[torch.arange(channels) % len(wav)]
    if rate == to_rate or not wav.numel():
        return wav
    samples = need("soxr").resample(wav.T.contiguous().numpy(), rate, to_rate)
    return torch.from_numpy(samples).T.contiguous()


def _sound_file(path: Path, file: Any) -> Any:
    """Open a file with libsndfile. None if FFmpeg must read it, as when its suffix is wrong."""
    soundfile = need("soundfile")
    if path.suffix.lower() not in _BY_FFMPEG:
        try:
            sound = soundfile.SoundFile(file.fileno(), closefd=False)
            if sound.frames < _UNKNOWN_LENGTH:
                return sound
            sound.close()
        except soundfile.LibsndfileError:
            pass
        file.seek(0)
    return None


def _audio_stream(container: Any) -> Any:
    if not container.streams.audio:
        raise ValueError("it holds no audio")
    return container.streams.audio[0]


def _by_ffmpeg(file: Any, start_s: float, duration_s: float | None) -> tuple[np.ndarray, int]:
    av = need("av", extra="audio")
    # Without fastseek, it reads an MP3 file from its start up to the place.
    with av.open(file, options={"fflags": "+fastseek"}) as container:
        stream = _audio_stream(container)
        rate, zero_s = stream.rate, float((stream.start_time or 0) * stream.time_base)
        if start_s > _RUN_UP_S:
            container.seek(int((zero_s + start_s - _RUN_UP_S) / stream.time_base), stream=stream)
        planar, parts = av.AudioResampler("fltp"), list[np.ndarray]()
        skip, wanted, have = 0, np.inf if duration_s is None else round(duration_s * rate), 0
        for frame in container.decode(stream):
            if not parts:
                skip = max(round((zero_s + start_s - (frame.time or 0)) * rate), 0)
            for each in planar.resample(frame):
                parts.append(each.to_ndarray())
                have += each.samples
            if have >= skip + wanted:
                break
        if not parts:
            return np.zeros((stream.channels, 0), np.float32), rate
    return np.concatenate(parts, axis=1)[:, skip : int(min(skip + wanted, have))], rate
