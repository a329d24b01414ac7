"""The parts of a diffusion transformer that other families use too."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.condition import Condition

TIME_FEATURES = 64


def modulated_norm(x: Tensor, shift: Tensor, scale: Tensor, eps: float = 1e-6) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:], eps=eps), 1 + scale)


def pooled_text(cond: Condition) -> Tensor:
    """The mean of each caption's token embeddings at unit size, [B, D]. No caption gives zeros."""
    total = (cond["text"] * cond["text_mask"][..., None]).sum(dim=1)
    return F.rms_norm(total, total.shape[-1:], eps=1e-6)


def time_features(sigma: Tensor) -> Tensor:
    """Sinusoids of sigma [B] -> [B, TIME_FEATURES], in float32: bfloat16 rounds 0.999 to 1."""
    frequencies = torch.logspace(2, -1, TIME_FEATURES // 2, device=sigma.device)
    angles = sigma.float()[:, None] * frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=-1)
