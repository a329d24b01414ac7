"""Writes waveforms in [-1, 1] as WAV, FLAC, Ogg or MP3 files, by their suffix."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.extras import need

FORMATS = {  # libsndfile's format and subtype
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}
_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_FLAC_CHANNELS = 8
_WAV_SAMPLES = 2_140_000_000  # of 16 bits, in the 4 GB that a WAV header can count
_BLOCK = 1 << 16  # libvorbis puts what it is given at once on the stack


def check_format(path: Path, sample_rate: int, channels: int) -> None:
    """Refuse a suffix that names no format, or one that cannot hold such audio."""
    if (suffix := path.suffix.lower()) not in FORMATS:
        raise UserError(f"{path} must end in one of {', '.join(FORMATS)}.")
    if suffix == ".mp3" and (sample_rate not in _MP3_RATES or channels > 2):
        raise UserError(
            f"MP3 cannot hold {channels} channel(s) at {sample_rate} Hz. Write a .wav or an .ogg."
        )
    if suffix == ".flac" and channels > _FLAC_CHANNELS:
        raise UserError(f"FLAC cannot hold {channels} channels. Write a .wav or an .ogg.")


def write_sound(wav: Tensor, path: Path, sample_rate: int) -> None:
    """Write a waveform [C, T]."""
    write_pieces([wav], path, sample_rate, len(wav), wav.shape[1])


def write_pieces(
    pieces: Iterable[Tensor], path: Path, sample_rate: int, channels: int, length: float
) -> None:
    """Write successive pieces [C, T], about `length` in all. A huge WAV file is RF64."""
    check_format(path, sample_rate, channels)
    soundfile, (kind, subtype) = need("soundfile"), FORMATS[path.suffix.lower()]
    kind = "RF64" if kind == "WAV" and length * channels >= _WAV_SAMPLES else kind
    try:
        with (
            files.replacing(path) as partial,
            partial.open("wb") as file,
            soundfile.SoundFile(
                file.fileno(), "w", sample_rate, channels, subtype, format=kind, closefd=False
            ) as sound,
        ):
            for wav in pieces:
                for block in wav.detach().float().cpu().nan_to_num().clamp(-1, 1).split(_BLOCK, 1):
                    sound.write(block.T.numpy())
    except soundfile.LibsndfileError as error:
        raise UserError(f"Could not write {path}: {error} The disk may be full.") from None
