"""The scale-invariant signal-to-noise ratio (Le Roux et al., 2019, arXiv:1811.02508)."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..base.schema import Count, Positive


def sisnr(estimate: Tensor, target: Tensor, epsilon: float) -> Tensor:
    """SI-SNR in dB, over the last axis. Higher is better. `epsilon` is added to each energy."""
    estimate, target = (x - x.mean(dim=-1, keepdim=True) for x in (estimate, target))
    overlap, energy = ((x * target).sum(dim=-1, keepdim=True) for x in (estimate, target))
    signal = overlap * target / (energy + epsilon)
    wanted, unwanted = (x.square().sum(dim=-1) + epsilon for x in (signal, estimate - signal))
    return 10 * torch.log10(wanted / unwanted)


@dataclass(frozen=True)
class SISNRConfig:
    sample_rate: Count
    segment: Positive | None  # seconds in a frame; None: the whole clip


class SISNRLoss(nn.Module):
    """Minus the mean SI-SNR of half-overlapping frames. A floor keeps silence from dominating."""

    def __init__(self, config: SISNRConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, estimate: Tensor, target: Tensor) -> Tensor:
        pair, length = torch.stack([estimate.float(), target.float()]), target.shape[-1]
        if self.config.segment:
            total, length = length, max(int(self.config.segment * self.config.sample_rate), 2)
            stride = length // 2
            spare = (math.ceil(total / stride) - 1) * stride + length - total
            pair = F.pad(pair, (0, spare)).unfold(-1, length, stride)
        return -sisnr(pair[0], pair[1], length * torch.finfo(torch.float32).eps).mean()
