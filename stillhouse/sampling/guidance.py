"""Classifier-free guidance (Ho and Salimans, 2022, arXiv:2207.12598). w = 1 means none."""

import torch
from torch import Tensor

from ..models.base import Denoiser


def guided(
    model: Denoiser,
    x: Tensor,
    sigma: Tensor,
    cond: Tensor,
    w: float,
    features: list[Tensor] | None = None,
) -> Tensor:
    """uncond + w (cond - uncond), from one pass. `features` gets the conditional half's."""
    if w == 1:
        velocity: Tensor = model(x, sigma, cond, features)
        return velocity
    both: list[Tensor] | None = None if features is None else []
    conds = torch.cat([cond, model.unconditional(cond)])
    with_cond, without = model(torch.cat([x, x]), sigma.repeat(2), conds, both).chunk(2)
    if features is not None and both is not None:
        features.extend(feature[: len(x)] for feature in both)
    return torch.lerp(without, with_cond, w)
