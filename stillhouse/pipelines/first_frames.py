"""Encodes the pictures that clips start from, as an image-to-video model takes them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..base.errors import UserError
from ..base.first_frame import EMBEDS, LATENTS, FirstFrame
from ..models.encoders import Encoders


def encode_first_frames(
    way: FirstFrame,
    encoders: Encoders | None,
    pixels: Tensor,
    latent_frames: int,
    originals: Sequence[Image.Image] = (),
) -> dict[str, Tensor]:
    """The tensors of a condition for pictures [B, C, H, W] in [-1, 1], at their clips' size.

    An image encoder reads the `originals`, if the pictures were resized from any.
    """
    clips = pixels[:, :, None]
    if way.as_channels:
        frames = encoders.pixel_frames(latent_frames) if encoders else latent_frames
        clips = F.pad(clips, (0, 0, 0, 0, 0, frames - 1))  # 0 is grey
    tensors = {LATENTS: encoders.encode(clips) if encoders else clips}
    if way.embed_width:
        if encoders is None:
            raise UserError("This model reads pictures with an image encoder, and names none.")
        tensors[EMBEDS] = encoders.embed_pictures(originals or [as_picture(x) for x in pixels])
    return tensors


def as_picture(pixels: Tensor) -> Image.Image:
    """Convert [C, H, W] in [-1, 1] to an RGB picture."""
    levels = ((pixels.float().cpu().clamp(-1, 1) + 1) * 127.5).round().to(torch.uint8)
    return Image.fromarray(levels.expand(3, -1, -1).permute(1, 2, 0).numpy())
