"""Distribution matching (Yin et al., 2024, arXiv:2405.14867)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


@torch.no_grad()
def kl_direction(x: Tensor, real: Tensor, fake: Tensor) -> Tensor:
    """The gradient of KL(fake || real) at the samples `x` [B, ...], up to a weight per sample.

    `real` and `fake` are the teacher's and the critic's clean estimates from one noised copy of
    `x`. Their difference is that of the two scores, times sigma^2 / (1 - sigma).
    """
    scale = (x - real).abs().mean(dim=tuple(range(1, x.ndim)), keepdim=True)
    return (fake - real) / scale.clamp_min(1e-6)


def distribution_matching(
    x: Tensor,
    real: Tensor,
    fake: Tensor,
    trained: Callable[[Tensor], Tensor] = lambda x: x,
    weight: Tensor | None = None,
) -> Tensor:
    """A mean over the `trained` part of `x`, whose gradient there is along `kl_direction`.

    The direction is normalised over the whole sample, then multiplied by any `weight` [B].
    The loss's value says nothing of quality.
    """
    direction = kl_direction(x, real, fake)
    if weight is not None:
        direction = direction * weight.view(-1, *[1] * (x.ndim - 1))
    return 0.5 * F.mse_loss(trained(x), trained(x.detach() - direction))
