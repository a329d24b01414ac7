"""Waveforms in [-1, 1] as files and pictures."""

from collections.abc import Mapping
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..base import files
from ..base.extras import need
from ..losses.spectra import MelConfig

_SIZE = (640, 160)
_TITLE = 22
_RANGE_DB = 70


def write_wav(wav: Tensor, path: Path, sample_rate: int) -> None:
    """[C, T], in 16 bits."""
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
