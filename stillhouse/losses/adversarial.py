"""The criteria of a codec's adversaries, on logits that are high for real audio."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.audio.adversaries import Verdict

Term = Callable[[Tensor], Tensor]
_HINGES: tuple[Term, Term] = (lambda real: F.relu(1 - real), lambda fake: F.relu(1 + fake))
# The generator's term, then the adversary's for real audio and for reconstructions.
_TERMS: dict[str, tuple[Term, Term, Term]] = {
    "hinge": (lambda fake: -fake, *_HINGES),
    "hinge2": (lambda fake: F.relu(1 - fake), *_HINGES),
    "mse": (lambda fake: (fake - 1).square(), lambda real: (real - 1).square(), torch.square),
}


@dataclass(frozen=True)
class Criteria:
    adv_loss: Literal["hinge", "hinge2", "mse"]
    feat_loss: Literal["l1", "l2"]
    normalize: bool  # the mean over an adversary's networks, and not the sum

    def generator(self, fake: Verdict) -> Tensor:
        return self._over_networks(_TERMS[self.adv_loss][0](x.float()).mean() for x in fake.logits)

    def adversary(self, real: Verdict, fake: Verdict) -> Tensor:
        _, on_real, on_fake = _TERMS[self.adv_loss]
        pairs = zip(real.logits, fake.logits, strict=True)
        return self._over_networks(
            on_real(a.float()).mean() + on_fake(b.float()).mean() for a, b in pairs
        )

    def features(self, real: Verdict, fake: Verdict) -> Tensor:
        def distance(a: Tensor, b: Tensor) -> Tensor:
            """The mean L1 or L2 distance between two feature maps, as a sum over a count.

            A mean's gradient would be written out in full, and not in the features' layout.
            """
            gap = b.float() - a.float()
            return (gap.abs() if self.feat_loss == "l1" else gap.square()).sum() / gap.numel()

        return self._over_networks(
            torch.stack([distance(a, b) for a, b in zip(*layers, strict=True)]).mean()
            for layers in zip(real.features, fake.features, strict=True)
        )

    def _over_networks(self, terms: Iterable[Tensor]) -> Tensor:
        stacked = torch.stack(list(terms))
        return stacked.mean() if self.normalize else stacked.sum()
