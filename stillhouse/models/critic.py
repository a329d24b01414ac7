"""DMD2's critic: a denoiser, with a small GAN head on its features if it needs one."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..base.condition import Condition
from ..base.errors import UserError
from .base import Denoiser, Features

_TAPS = 3
_HIDDEN = 128


class GANHead(nn.Module):
    """An MLP on each token's features from up to three blocks, pooled, then another MLP.

    The features come from a conditional backbone, so they carry the condition and noise level.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.taps = sorted({(depth * (i + 1) - 1) // _TAPS for i in range(_TAPS)})
        self.tokens = nn.Linear(width * len(self.taps), _HIDDEN)
        self.pooled = nn.Sequential(nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 1))

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.named_parameters():
            value = torch.zeros(parameter.shape)
            if value.ndim == 2:
                value.uniform_(-1, 1, generator=generator).div_(value.shape[1] ** 0.5)
            yield name, value

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Map a denoiser's features, each [B, L, D], to logits [B], high for real samples."""
        normed = [F.layer_norm(features[i], features[i].shape[-1:]) for i in self.taps]
        logits: Tensor = self.pooled(F.silu(self.tokens(torch.cat(normed, dim=-1))).mean(dim=1))
        return logits[:, 0]


class Critic(nn.Module):
    def __init__(self, denoiser: Denoiser, with_head: bool) -> None:
        super().__init__()
        if with_head and not denoiser.feature_count:
            raise UserError(
                f"dmd.gan.weight needs features for its head, and {type(denoiser).__name__} has "
                "no feature_count. Set dmd.gan.weight=0."
            )
        self.denoiser = denoiser
        self.head = GANHead(denoiser.feature_width, denoiser.feature_count) if with_head else None

    def forward(self, x: Tensor, sigma: Tensor, cond: Condition) -> tuple[Tensor, Tensor | None]:
        """The velocity, and the head's logits [B], from one pass."""
        if self.head is None:
            return self.denoiser(x, sigma, cond), None
        features = Features(self.head.taps)
        velocity = self.denoiser(x, sigma, cond, features=features)
        return velocity, self.head(features)
