"""Cross-entropy for each of a codec's codebooks."""

import torch.nn.functional as F
from torch import Tensor


def cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    """Each codebook's summed cross-entropy [K], in nats.

    `logits` is [B, K, S, N] and `targets` [B, K, S]. A target of N is not scored.
    """
    each = F.cross_entropy(
        logits.flatten(0, 2), targets.flatten(), ignore_index=logits.shape[-1], reduction="none"
    )
    return each.view_as(targets).sum(dim=(0, 2))


def histogram(codes: Tensor, cardinality: int) -> Tensor:
    """Count each code: [B, K, T] -> [K, cardinality]. The special token is left out.

    That token is `cardinality`.
    """
    rows = codes.transpose(0, 1).flatten(1)
    counts = rows.new_zeros(len(rows), cardinality + 1)
    return counts.scatter_add_(1, rows, rows.new_ones(()).expand_as(rows))[:, :-1]
