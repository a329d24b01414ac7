"""All that solvers and samplers know about a network."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .causal import Causality

# What a condition is: an int64 label [B], an embedded text [B, L, D] in which rows of zeros are
# padding, or [B] zeros that mean nothing.
Takes = Literal["classes", "text", "nothing"]


class Network(nn.Module):
    """A single-device network that a builder can adapt, shard and fill from outside."""

    lora_targets: tuple[str, ...] = ()

    def repeated_blocks(self) -> Sequence[nn.Module]:
        """What is checkpointed, compiled and sharded, each on its own."""
        raise NotImplementedError

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        """Fresh weights, one tensor at a time, so that a sharded model never exists whole."""
        raise NotImplementedError

    def additions(self) -> dict[str, tuple[int, ...]]:
        """The shapes of parameters that the released architecture lacks. They start at zero."""
        return {}


class Denoiser(Network):
    """It predicts the flow's velocity, noise - data, in float32.

    The defaults describe one that was trained on the flow's own path.
    """

    shape: tuple[int, ...]  # of one sample
    takes: Takes = "nothing"
    text_width = 0
    size_multiple: int | None = None  # it runs at such heights and widths; None: at `shape` alone
    width: int  # of its features
    depth: int  # how many features it gives
    null: Callable[[], Tensor] | None = None  # gives the embedded empty prompt [L, D]
    negative: Callable[[], Tensor] | None = None  # and what guidance steers from, if not that
    causal: Causality | None = None
    ramp: Callable[[], float] | None = None  # gives the sparsity of attention in training

    @property
    def makes_video(self) -> bool:
        return len(self.shape) == 4

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Tensor, features: list[Tensor] | None = None
    ) -> Tensor:
        """`x` [B, ...] at `sigma` [B]. Features [B, L, width] are appended to `features`."""
        raise NotImplementedError

    def unconditional(self, cond: Tensor) -> Tensor:
        """What stands for "no condition", for each of `cond`. A text may differ in length."""
        if self.takes != "text" or self.null is None:
            return torch.zeros_like(cond)
        return self.null().expand(len(cond), -1, -1)

    def guide(self, with_cond: Tensor, without: Tensor, w: float) -> Tensor:
        return torch.lerp(without, with_cond, w)

    def levels(self, steps: int) -> list[float]:
        """The sigmas at which its own sampler would run it, descending."""
        return [1 - i / steps for i in range(steps)]

    def nearest_level(self, sigma: float) -> float:
        """Of those that its stock pipeline can run it at."""
        return sigma

    def start(self, noise: Tensor, sigma: float) -> Tensor:
        """The point at `sigma` that stands for pure noise."""
        return noise

    def later_noise(self, noise: Tensor) -> Tensor:
        """A draw after the first, in the order in which its stock pipeline would use it."""
        return noise


def aligned(*conds: Tensor) -> list[Tensor]:
    """Texts [..., L, D] padded to one length. Labels come back as they are."""
    if conds[0].ndim < 2:
        return list(conds)
    length = max(cond.shape[-2] for cond in conds)
    return [F.pad(cond, (0, 0, 0, length - cond.shape[-2])) for cond in conds]


def text_mask(cond: Tensor) -> Tensor:
    """[B, L, D] -> [B, L], true for real tokens."""
    return cond.ne(0).any(dim=-1)
