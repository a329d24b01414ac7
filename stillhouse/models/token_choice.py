"""Choosing a token from a model's logits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..base.schema import Fraction, Natural, NonNegative


def drawn(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Draw indices from weights [..., N], by inverting their CDF at `uniform` [...]."""
    cumulative = probabilities.cumsum(dim=-1)
    below = cumulative < (1 - uniform[..., None]) * cumulative[..., -1:]
    return below.sum(dim=-1)


@dataclass(frozen=True)
class Choice:
    guidance: NonNegative = 3.0
    temperature: NonNegative = 1.0  # 0: the likeliest
    top_k: Natural = 250  # 0: all
    top_p: Fraction = 0.0  # 0: all

    def probabilities(self, logits: Tensor) -> Tensor:
        """Unnormalised probabilities after temperature, top-k, and top-p of what top-k leaves."""
        top_k = self.top_k if self.temperature else 1
        if 0 < top_k < logits.shape[-1]:
            least = logits.topk(top_k, sorted=False).values.amin(dim=-1, keepdim=True)
            logits = logits.masked_fill(logits < least, -torch.inf)
        p = (logits / (self.temperature or 1)).softmax(dim=-1)
        if 0 < self.top_p < 1:
            ordered = p.sort(descending=True).values
            last = (ordered.cumsum(dim=-1)[..., :-1] < self.top_p).sum(dim=-1, keepdim=True)
            p = p * (p >= ordered.gather(-1, last))
        return p
