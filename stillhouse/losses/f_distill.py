"""f-distill (Xu et al., 2025, arXiv:2502.15681): DMD's gradient, weighted for another divergence.

For D_f = E_fake f(r), where r = p_real / p_fake, a sample's weight is h(r) = r^2 f''(r).
Departure from the paper: its two normalising means run over earlier updates, and not over the
batch. So they are the same for any layout, and a sample that is alone in its bin keeps its weight.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

Divergence = Literal["reverse_kl", "forward_kl", "jensen_shannon", "squared_hellinger", "jeffreys"]

WEIGHTS: dict[Divergence, Callable[[Tensor], Tensor]] = {  # h, up to a constant factor
    "reverse_kl": torch.ones_like,
    "forward_kl": lambda r: r,
    "jensen_shannon": lambda r: r / (1 + r),
    "squared_hellinger": torch.sqrt,
    "jeffreys": lambda r: 1 + r,
}
RATIO_RANGE = (0.1, 20.0)
_BINS = 10  # of sigma
_DECAY = 0.9  # of the running means, for each update


class DivergenceWeights:
    """Turns a discriminator's logits, which estimate log r, into weights whose mean is near 1."""

    def __init__(
        self, divergence: Divergence, device: torch.device, sum_: Callable[[Sequence[Tensor]], None]
    ) -> None:
        self.h, self.sum_ = WEIGHTS[divergence], sum_  # which adds tensors up over the ranks
        # Rows: the sums of r, the sums of h, and the counts, in each bin.
        self.running, self._pending = (torch.zeros(3, _BINS, device=device) for _ in range(2))

    @torch.no_grad()
    def __call__(self, logits: Tensor, sigma: Tensor, counted: bool = True) -> Tensor:
        """The weights [B] of fake samples with these `logits` [B], at the levels `sigma` [B].

        Only `counted` samples enter the running means.
        """
        bins = (sigma * _BINS).long().clamp(0, _BINS - 1)
        ratios, weights, counts = self.running
        r = logits.nan_to_num().exp().clamp(*RATIO_RANGE)
        h = self.h(r / _mean(ratios, counts)[bins])  # since E_fake r = 1 at each level
        if counted:
            inside = bins[:, None] == torch.arange(_BINS, device=bins.device)
            self._pending += (torch.stack([r, h, torch.ones_like(r)])[..., None] * inside).sum(1)
        return h / _mean(weights.sum(), counts.sum())

    def end_update(self) -> None:
        """Take the update's samples, of all micro-batches and ranks, into the running means."""
        self.sum_([self._pending])
        self.running.mul_(_DECAY).add_(self._pending)
        self._pending.zero_()


def _mean(total: Tensor, count: Tensor) -> Tensor:
    """Divide, or give 1 where nothing has been counted lately."""
    return torch.where(count > 1e-6, total / count, 1.0)
