"""Reading an audio file of any length: a part by seeking to it, or the whole in pieces."""

import functools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...base.extras import need
from .wav_sizes import Window, sample_extent

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff")
# libsndfile cannot read the first two, and scans the whole of an MP3 file to open it.
_BY_FFMPEG = (".m4a", ".aac", ".mp3")
_UNKNOWN_LENGTH = 1 << 62  # as in a FLAC file that was written to a pipe
_RUN_UP_S = 1.0  # a lossy frame depends on those before it; in a lean MP3, on many
_PROBE_S = 0.25
_PIECE_SAMPLES = 1 << 23  # over all channels: more than a minute of stereo at 48 kHz
_FLOATS = ("FLOAT", "DOUBLE")
_UNCOMPRESSED = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "ULAW", "ALAW", *_FLOATS)


class Header(NamedTuple):
    duration: float  # seconds
    sample_rate: int


class Probe(NamedTuple):
    duration: float  # the seconds that can be read
    sample_rate: int
    claimed: float  # the seconds that its header states, if it can state them


def probe(path: Path, scanned: float = math.inf) -> Probe:
    """Measure a recording by decoding both ends, since a truncated file may keep its header.

    Raises ValueError if it is empty, or holds floats whose first `scanned` are not all finite.
    """
    if not path.stat().st_size:
        raise ValueError("it is empty")
    (duration_s, rate), claimed_s = read_header(path), 0.0
    if not read_audio(path, 0, _PROBE_S)[0].numel():
        raise ValueError("it is empty")
    with path.open("rb", buffering=0) as file:
        if sound := _sound_file(path, file):
            with sound:
                if sound.subtype in _FLOATS:
                    frames = int(min(scanned / sound.channels, sound.frames))
                    for block in _blocks(sound, frames):
                        _finite(block)
            if extent := sample_extent(file.fileno()):  # libsndfile has corrected the header
                claimed_s = duration_s * (extent.stated / max(extent.held, 1))
    return Probe(_readable_s(path, duration_s), rate, max(claimed_s, duration_s))


def _readable_s(path: Path, stated_s: float) -> float:
    """How much of a file can be decoded: all if its end can be, or else found by bisection."""

    def holds(start_s: float, duration_s: float) -> bool:
        try:
            return bool(read_audio(path, start_s, duration_s)[0].numel())
        except MemoryError:
            raise
        except Exception:  # each decoder has kinds of its own
            return False

    if holds(max(stated_s - 2 * _PROBE_S, 0), 2 * _PROBE_S):
        return stated_s
    if path.suffix.lower() in _BY_FFMPEG:  # where a seek may be approximate
        with suppress(*decoding_errors()):
            return decoded_s(path)
    low, high = 0.0, stated_s
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle, 0.01) else (low, middle)
    return low


def decoded_s(path: Path) -> float:
    """Measure a file by decoding all of it, which is done once while it stays unchanged."""
    return _decoded_s(path, path.stat().st_size, path.stat().st_mtime_ns)


@functools.lru_cache(4096)
def _decoded_s(path: Path, *version: int) -> float:
    return sum(piece.shape[1] / rate for piece, rate in read_pieces(path))


def decoding_errors() -> tuple[type[Exception], ...]:
    """The errors that a file's bad content raises. FFmpeg's for invalid data is a ValueError."""
    return ValueError, EOFError, need("soundfile").LibsndfileError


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
    """Read samples [C, T], fewer than asked for at the file's end, and their rate.

    Raises ValueError if any of them is NaN or infinite.
    """
    with path.open("rb", buffering=0) as file:
        if sound := _sound_file(path, file):
            with sound:
                rate = sound.samplerate
                sound.seek(min(round(start_s * rate), sound.frames))
                count = -1 if duration_s is None else round(duration_s * rate)
                samples = sound.read(count, "float32", always_2d=True).T
        else:
            samples, rate = _by_ffmpeg(file, start_s, duration_s)
    return _finite(samples), rate


def read_pieces(path: Path) -> Iterator[tuple[Tensor, int]]:
    """Read a whole file as successive pieces [C, T] of a bounded size, each with its rate."""
    with path.open("rb", buffering=0) as file:
        if sound := _sound_file(path, file):
            with sound:
                for block in _blocks(sound, sound.frames):
                    yield _finite(block), sound.samplerate
            return
        av = need("av", extra="audio")
        with av.open(file) as container:
            stream, planar = _audio_stream(container), av.AudioResampler("fltp")
            rate, parts, have = stream.rate, list[np.ndarray](), 0
            zero_s, skip = float((stream.start_time or 0) * stream.time_base), None
            for frame in container.decode(stream):
                if skip is None:
                    skip = max(round((zero_s - (frame.time or 0)) * rate), 0)
                for each in planar.resample(frame):
                    parts.append(each.to_ndarray()[:, skip:])
                    skip, have = max(skip - each.samples, 0), have + parts[-1].size
                if have >= _PIECE_SAMPLES:
                    yield _finite(np.concatenate(parts, axis=1)), rate
                    parts, have = [], 0
            if parts:
                yield _finite(np.concatenate(parts, axis=1)), rate


def _blocks(sound: Any, frames: int) -> Iterator[np.ndarray]:
    step = _PIECE_SAMPLES // sound.channels
    for start in range(0, frames, step):
        if not len(block := sound.read(min(step, frames - start), "float32", always_2d=True)):
            return
        yield block.T


def _finite(samples: np.ndarray) -> Tensor:
    if not np.isfinite(samples).all():
        raise ValueError("it has samples that are NaN or infinite")
    return torch.from_numpy(np.ascontiguousarray(samples))


def converted(wav: Tensor, rate: int, to_rate: int, channels: int) -> Tensor:
    """Convert audio [C, T] to another sample rate and number of channels.

    Mono is the mean of all channels; more take the first ones, repeating if need be.
    """
    wav = wav.mean(dim=0, keepdim=True) if channels == 1 else wav[torch.arange(channels) % len(wav)]
    if rate == to_rate or not wav.numel():
        return wav
    samples = need("soxr").resample(wav.T.contiguous().numpy(), rate, to_rate)
    return torch.from_numpy(samples).T.contiguous()


def converted_pieces(path: Path, to_rate: int, channels: int) -> Iterator[Tensor]:
    """Read a whole file in pieces, which join up to what `converted` gives for all of it."""
    resampler = None
    for piece, rate in read_pieces(path):
        wav = converted(piece, rate, rate, channels)
        if rate == to_rate:
            yield wav
            continue
        resampler = resampler or need("soxr").ResampleStream(rate, to_rate, channels)
        for part in wav.split(60 * rate, dim=1):  # a low rate grows many times over
            yield torch.from_numpy(resampler.resample_chunk(part.T.contiguous().numpy())).T
    if resampler:
        yield torch.from_numpy(resampler.resample_chunk(np.zeros((0, channels), "f"), last=True)).T


def _sound_file(path: Path, file: Any) -> Any:
    """Open a file with libsndfile. None if FFmpeg must read it, as when its suffix is wrong."""
    soundfile = need("soundfile")
    if path.suffix.lower() not in _BY_FFMPEG:
        try:
            sound = soundfile.SoundFile(file.fileno(), closefd=False)
            extent = (
                sample_extent(file.fileno()) if sound.format in ("WAV", "WAVEX", "RF64") else None
            )
            if extent and extent.held > extent.stated and sound.subtype in _UNCOMPRESSED:
                sound.close()  # libsndfile would stop where the header says
                form = (sound.samplerate, sound.channels, sound.subtype, "LITTLE", "RAW")
                return soundfile.SoundFile(Window(file, extent), "r", *form)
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
