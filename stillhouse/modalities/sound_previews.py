"""Writes clips for a person to hear, with a picture of their spectrograms."""

from collections.abc import Mapping
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..base import files
from ..data.rows import tidy
from ..losses.spectra import MelConfig
from ..pipelines.pictures import write_png
from ..pipelines.sound_files import write_sound

_SIZE = (640, 160)
_TITLE = 22
_RANGE_DB = 70


def write_clips(
    clips: Mapping[str, Tensor], stem: Path, sample_rate: int, caption: str | None = None
) -> None:
    """Write `stem`_NAME.wav for each clip, one picture of their spectrograms, and any caption."""
    for name, wav in clips.items():
        write_sound(wav, stem.with_name(f"{stem.name}_{name}.wav"), sample_rate)
    write_png(spectrograms(clips, sample_rate), stem.with_suffix(".png"))
    if caption:
        files.write_text(stem.with_suffix(".txt"), tidy(caption) + "\n")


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
