"""Wan's two ways to start a clip from a picture: as further channels, or as its first frame."""

from typing import Any

import torch
from torch import Tensor

from ...base.first_frame import FirstFrame


def first_frame_of(config: Any, expand_timesteps: bool) -> FirstFrame | None:
    """How a transformer with this config of diffusers takes a picture, if it takes one."""
    own = config.out_channels or config.in_channels
    if config.pos_embed_seq_len:
        raise ValueError("it needs a last frame too (FLF2V), which is not supported.")
    if config.in_channels > 2 * own and not expand_timesteps:
        return FirstFrame(as_channels=True, embed_width=config.image_dim or 0)
    if config.in_channels != own or config.image_dim or config.added_kv_proj_dim:
        raise ValueError(
            f"its inputs ({config.in_channels} channels for {own}, and image_dim="
            f"{config.image_dim}) are those of neither text-to-video nor image-to-video."
        )
    return FirstFrame(as_channels=False) if expand_timesteps else None


def with_channels(x: Tensor, given: Tensor, channels: int) -> Tensor:
    """Join `x`, a mask of the first frame, and the picture's latents into so many channels."""
    mask = x.new_zeros(len(x), channels - 2 * x.shape[1], *x.shape[2:])
    mask[:, :, 0] = 1
    # The VAE is causal, so the latents of a longer clip begin with those of a shorter one.
    return torch.cat([x, mask, given[:, :, : x.shape[2]].to(x.dtype)], dim=1)


def with_first(x: Tensor, first: Tensor) -> Tensor:
    """Replace the first frame of `x` [B, C, F, H, W]."""
    return torch.cat([first[:, :, :1].to(x.dtype), x[:, :, 1:]], dim=2)


def clean_first(sigma: Tensor, frames: int) -> Tensor:
    """A noise level for each frame, [B, F]: 0 for the first, and `sigma` [B] for the others."""
    return sigma[:, None] * (torch.arange(frames, device=sigma.device) > 0)


def velocity_to(given: Tensor, x: Tensor, sigma: Tensor) -> Tensor:
    """The exact velocity of the first frame of `x`, which is known to end at `given`.

    With it, that frame adds nothing to any solver's loss, and every clean estimate begins with
    the picture.
    """
    level = sigma.view(-1, 1, 1, 1, 1)
    return (x[:, :, :1] - given[:, :, :1]) / torch.where(level > 0, level, 1)
