"""Draws tensors in [-1, 1] as pictures."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..base import files
from ..reports.sheets import GAP, MARGIN, TEXT, TOP

_CELL = 32  # smaller images are enlarged to about this many pixels
_NAME_LETTERS = 40
_PLOT = 256  # pixels along each side of a scatter plot


def write_png(picture: Image.Image, path: Path) -> None:
    with files.replacing(path) as partial:
        picture.save(partial, "PNG")


def tile(images: Tensor, columns: int, gap: int = 0, zoom: int = 1) -> Image.Image:
    """Arrange images [N, C, H, W] in a grid, row by row."""
    images = images[:, : 3 if images.shape[1] >= 3 else 1]  # latents show their first channels
    pixels = ((images.float().cpu().nan_to_num().clamp(-1, 1) + 1) * 127.5).round()
    pixels = pixels.repeat_interleave(zoom, dim=2).repeat_interleave(zoom, dim=3)
    rows = math.ceil(len(images) / columns)
    pixels = F.pad(pixels, (0, gap, 0, gap, 0, 0, 0, rows * columns - len(images)), value=255)
    grid = pixels.unflatten(0, (rows, columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    grid = grid[: len(grid) - gap, : grid.shape[1] - gap]
    return Image.fromarray(grid.to(torch.uint8).squeeze(2).numpy())


def on_canvas(samples: Sequence[Tensor]) -> Tensor:
    """Stack samples, or if their shapes differ, put each in the middle of a white square.

    A report finds the cells of a sheet by its white gaps, and tries squares first.
    """
    if len({x.shape for x in samples}) == 1:
        return torch.stack(list(samples))
    size = [*samples[0].shape[:-2], *[max(side for x in samples for side in x.shape[-2:])] * 2]
    canvases = samples[0].new_ones(len(samples), *size)
    for canvas, x in zip(canvases, samples, strict=True):
        spans = zip(size, x.shape, strict=True)
        canvas[tuple(slice((whole - own) // 2, (whole + own) // 2) for whole, own in spans)] = x
    return canvases


def row_name(caption: str, row: int) -> str:
    """Shorten a caption, or give its row's number if the font lacks its letters."""
    font, short = ImageFont.load_default(TEXT), " ".join(caption.split())
    if len(short) > _NAME_LETTERS:  # by letters, since some scripts have no spaces
        short = short[: _NAME_LETTERS - 1].rstrip() + "…"
    box = bytes(font.getmask("\uffff"))
    return f"#{row}" if any(bytes(font.getmask(letter)) == box for letter in short) else short


def side_by_side(panels: Mapping[str, Tensor], row_names: Sequence[str]) -> Image.Image:
    """Draw titled grids, each of [rows * columns, C, H, W], with the rows' names on the left."""
    font, grids = ImageFont.load_default(TEXT), {}
    for title, images in panels.items():
        zoom = max(1, round(_CELL / images.shape[-1]))
        grids[title] = tile(images, len(images) // len(row_names), gap=GAP, zoom=zoom)
    widths = [max(grid.width, int(font.getlength(t))) + 2 * MARGIN for t, grid in grids.items()]
    left = int(max(map(font.getlength, row_names))) + 2 * MARGIN
    height = max(grid.height for grid in grids.values())

    sheet = Image.new("RGB", (left + sum(widths) - MARGIN, TOP + height + MARGIN), "white")
    draw = ImageDraw.Draw(sheet)
    for row, name in enumerate(row_names):
        middle = TOP + height * (row + 0.5) / len(row_names)
        draw.text((left - MARGIN, middle), name, "black", font, anchor="rm")
    for (title, grid), width in zip(grids.items(), widths, strict=True):
        draw.text((left, MARGIN), title, "black", font)
        sheet.paste(grid, (left, TOP))
        left += width
    return sheet


def scatter_plots(clouds: Sequence[Tensor]) -> Tensor:
    """Plot the first two values of each cloud of points [N, ...], all on the first one's scale.

    The result is a picture for each, [len(clouds), 1, H, W] in [-1, 1].
    """
    planes = [F.pad(x.flatten(1).float().cpu().nan_to_num(), (0, 1))[:, :2] for x in clouds]
    low, high = planes[0].aminmax(dim=0)
    span = 1.2 * (high - low).max().clamp_min(1e-6)
    plots = torch.full((len(planes), 1, _PLOT, _PLOT), 0.9)
    for plot, points in zip(plots, planes, strict=True):
        places = ((points - (low + high) / 2) / span + 0.5) * _PLOT
        right, up = places[((places >= 0) & (places < _PLOT)).all(dim=1)].long().T
        plot[0, _PLOT - 1 - up, right] = -1
    return -F.max_pool2d(-plots, 3, stride=1, padding=1)  # so that each is a dot
