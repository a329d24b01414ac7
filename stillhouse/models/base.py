"""All that solvers and samplers know about a network."""

from collections.abc import Callable, Iterator

from torch import Tensor, nn

# (x [B, ...], sigma [B], cond [B, ...]) -> an estimate of noise - data
Velocity = Callable[[Tensor, Tensor, Tensor], Tensor]


class Denoiser(nn.Module):
    """A single-device network that predicts the flow's velocity, in float32."""

    shape: tuple[int, ...]  # of one sample
    blocks: nn.ModuleList  # the units of checkpointing, compilation and sharding
    width: int  # of the blocks' features

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Tensor, features: list[Tensor] | None = None
    ) -> Tensor:
        """A `Velocity`. Each block's output [B, L, width] is appended to `features`, if given."""
        raise NotImplementedError

    def unconditional(self, cond: Tensor) -> Tensor:
        """What stands for "no condition", shaped like `cond`."""
        raise NotImplementedError

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        """Fresh weights, one tensor at a time, so that a sharded model never exists whole."""
        raise NotImplementedError
