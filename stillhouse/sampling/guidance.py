"""Classifier-free guidance (Ho and Salimans, 2022, arXiv:2207.12598). w = 1 means none."""

import torch
from torch import Tensor

from ..models.base import Denoiser, aligned


def guided(model: Denoiser, x: Tensor, sigma: Tensor, cond: Tensor, w: float) -> Tensor:
    """uncond + w (cond - uncond), from one pass."""
    if w == 1:
        velocity: Tensor = model(x, sigma, cond)
        return velocity
    other = model.negative().expand(len(x), -1, -1) if model.negative else model.unconditional(cond)
    conds = torch.cat(aligned(cond, other))
    with_cond, without = model(torch.cat([x, x]), sigma.repeat(2), conds).chunk(2)
    return model.guide(with_cond, without, w)
