"""EnCodec's loss balancer (Defossez et al., 2022, arXiv:2210.13438, equation 5).

Each loss's gradient at the model's output is divided by the running mean of its norm, so that a
weight is that loss's share of the whole gradient.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..base.rng import send

Gradients = Mapping[str, Tensor]  # by loss, each [B, ...]


def _sum_over_ranks(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors if dist.is_initialized() else ():
        dist.all_reduce(tensor)


class Balancer(nn.Module):
    norms: Tensor  # the decayed sum of each loss's norms,
    count: Tensor  # and that of ones, which unbiases it

    def __init__(
        self,
        weights: Mapping[str, float],
        balance_grads: bool = True,
        total_norm: float = 1.0,
        ema_decay: float = 0.999,
        per_batch_item: bool = True,
    ) -> None:
        super().__init__()
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self.balance_grads, self.total_norm = balance_grads, total_norm
        self.ema_decay, self.per_batch_item = ema_decay, per_batch_item
        self.register_buffer("norms", torch.zeros(len(self.weights)))
        self.register_buffer("count", torch.zeros(()))

    def gradients(self, losses: Mapping[str, Tensor], output: Tensor) -> dict[str, Tensor]:
        """The gradient at `output` of each loss that has a weight."""
        return {
            name: torch.autograd.grad(losses[name], output, retain_graph=True)[0]
            for name in self.weights
        }

    @torch.no_grad()
    def balance(
        self, parts: Sequence[Gradients], sum_: Callable[[Sequence[Tensor]], None] = _sum_over_ranks
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """One gradient for each of a batch's `parts`, and each loss's share of their size.

        `sum_` adds tensors up over the ranks, in place.
        """
        stacks = [torch.stack([part[name] for name in self.weights]) for part in parts]
        sizes = torch.cat([stack.reshape(*stack.shape[:2], -1).norm(dim=2) for stack in stacks], 1)
        total = (sizes if self.per_batch_item else sizes.square()).sum(dim=1)
        sum_([total, items := total.new_full((), sizes.shape[1])])
        norms = total / items if self.per_batch_item else total.sqrt()
        self.to(norms.device)
        sound = norms.isfinite().all()  # one bad batch must not spoil the means for ever
        self.norms.copy_((self.ema_decay * self.norms + norms).where(sound, self.norms))
        self.count.copy_((self.ema_decay * self.count + 1).where(sound, self.count))
        scales = send(torch.tensor(list(self.weights.values()), dtype=norms.dtype), norms.device)
        if self.balance_grads:
            scales = self.total_norm * scales / scales.sum() / (1e-12 + self.norms / self.count)
        shares = scales * norms / (scales * norms).sum().clamp_min(1e-30)
        balanced = [torch.tensordot(scales.to(stack.dtype), stack, dims=1) for stack in stacks]
        return balanced, dict(zip(self.weights, shares, strict=True))

    def backward(self, losses: Mapping[str, Tensor], output: Tensor) -> dict[str, Tensor]:
        """Send the balanced gradient back through `output`. Returns the shares."""
        (gradient,), shares = self.balance([self.gradients(losses, output)])
        output.backward(gradient)
        return shares
