"""The ConvNeXt block (Liu et al., 2022, arXiv:2201.03545), along a sound's frames."""

import torch.nn.functional as F
from torch import Tensor, nn

_KERNEL = 7
_EXPANSION = 3


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv1d(width, width, _KERNEL, padding="same", groups=width)
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, _EXPANSION * width)
        self.down = nn.Linear(_EXPANSION * width, width)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the ConvNeXt block to `x` [B, frames, width]."""
        out: Tensor = self.down(F.gelu(self.up(self.norm(self.mix(x.mT).mT))))
        return x + out
