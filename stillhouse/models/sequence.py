"""Ulysses sequence parallelism (Jacobs et al., 2023, arXiv:2309.14509).

Each of P ranks keeps 1/P of a sample's tokens. For self-attention it trades them for 1/P of the
heads, over all tokens. Every rank gathers the output and computes the whole loss, so the group's
gradients add up to P times the sample's, as do the counts that the `Learner` divides them by.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..base.errors import UserError

_process_groups: dict[int, dist.ProcessGroup] = {}  # this rank's, by their size


def connect_neighbours(size: int) -> None:
    """Put each `size` consecutive ranks in a process group. Every rank must call it."""
    if size > 1 and size not in _process_groups:
        _process_groups[size], _ = dist.new_subgroups(size)


@torch.library.custom_op("stillhouse::all_to_all", mutates_args=())
def all_to_all(parts: Tensor) -> Tensor:
    """Send row i of `parts` [P, ...] to rank i of the group, and return the rows received.

    As an operator, it compiles without a graph break, and a plan can run it without ranks.
    """
    received = parts.new_empty(parts.shape)
    dist.all_to_all_single(received, parts.contiguous(), group=_process_groups[len(parts)])
    return received


def _backward(_: Any, gradient: Tensor) -> Any:
    return all_to_all(gradient)  # the exchange is its own transpose


all_to_all.register_fake(lambda parts: parts.new_empty(parts.shape))
all_to_all.register_autograd(_backward)


@dataclass(frozen=True)
class SequenceGroup:
    """The ranks that share each sample. With one, no method changes a value.

    They split the T tokens of each of F frames, so that all hold some of every frame: noise
    levels, masks and caches go by frames, and stay as they are. T is padded to a multiple of P.
    """

    rank: int = 0
    size: int = 1

    def split(self, x: Tensor) -> Tensor:
        """Keep this rank's tokens: [B, F, T, D] -> [B, F, T / P, D]."""
        if self.size == 1:
            return x
        parts = self._parts(x)
        # The mean of equal copies, whose backward pass gives every rank the whole gradient of x.
        return all_to_all(parts).mean(dim=0) if x.requires_grad else parts[self.rank]

    def gather(self, x: Tensor, tokens: int) -> Tensor:
        """Join all ranks' tokens: [B, F, T / P, D] -> [B, F, T, D], where T is `tokens`."""
        if self.size == 1:
            return x
        return _joined(all_to_all(x.expand(self.size, *x.shape)), tokens)

    def to_heads(self, tensors: Sequence[Tensor], frames: int, tokens: int) -> list[Tensor]:
        """Trade tokens for heads in one message: each [B, F T / P, H, D] -> [B, F T, H / P, D]."""
        if self.size == 1:
            return list(tensors)
        parts = (
            rearrange(x, "b (f t) (p h) d -> p b f t h d", f=frames, p=self.size) for x in tensors
        )
        received = all_to_all(torch.stack(list(parts), dim=1))
        return [_joined(x, tokens).flatten(1, 2) for x in received.unbind(1)]

    def to_tokens(self, x: Tensor, frames: int) -> Tensor:
        """Trade heads back for tokens: [B, F T, H / P, D] -> [B, F T / P, H, D]."""
        if self.size == 1:
            return x
        received: Tensor = all_to_all(self._parts(x.unflatten(1, (frames, -1))))
        return rearrange(received, "p b f t h d -> b (f t) (p h) d")

    def _parts(self, x: Tensor) -> Tensor:
        """Pad and cut the tokens: [B, F, T, ...] -> [P, B, F, T / P, ...]."""
        if missing := -x.shape[2] % self.size:
            x = F.pad(x, (0, 0) * (x.ndim - 3) + (0, missing))
        return torch.unflatten(x, 2, (self.size, -1)).movedim(2, 0)


def _joined(parts: Tensor, tokens: int) -> Tensor:
    """Join the tokens and drop the padding: [P, B, F, T / P, ...] -> [B, F, T, ...]."""
    return parts.movedim(0, 2).flatten(2, 3)[:, :, :tokens]


class SequenceParallel:
    """The base of a network whose forward pass shares each sample out over its `sequence`."""

    heads: int  # of its self-attention
    sequence = SequenceGroup()


def sequence_sizes(model: nn.Module) -> list[int]:
    """The numbers of ranks that can share a sample of this model: the divisors of its heads."""
    heads = [m.heads for m in model.modules() if isinstance(m, SequenceParallel)] or [1]
    return [size for size in range(1, min(heads) + 1) if not any(n % size for n in heads)]


def share_samples(model: nn.Module, group: SequenceGroup, family: str) -> None:
    """Have a model work on each sample together with the other ranks of `group`."""
    networks = [m for m in model.modules() if isinstance(m, SequenceParallel)]
    if group.size > 1 and not networks:
        raise UserError(f"parallel.sequence applies to Wan models alone, not to a {family} model.")
    if group.size not in (sizes := sequence_sizes(model)):
        raise UserError(
            f"parallel.sequence={group.size} must divide the model's {sizes[-1]} attention heads. "
            f"Use one of {sizes}."
        )
    for network in networks:
        network.sequence = group
