"""The noise levels that MeanFlow, sCM and rCM train at."""

from dataclasses import dataclass

from torch import Tensor

from ..base.rng import Rng
from .path import Times, shifted


@dataclass(frozen=True)
class Levels:
    """Draws a time, uniform or the sigmoid of N(mean, std^2), shifts it, and scales it to `top`."""

    times: Times = "uniform"
    mean: float = 0.0
    std: float = 1.0
    shift: float = 1.0
    top: float = 1.0  # the highest level that the network knows

    def __call__(self, rng: Rng) -> Tensor:
        if self.times == "uniform":
            return self.top * shifted(rng.uniform(), self.shift)
        return self.top * shifted((self.mean + self.std * rng.normal()).sigmoid(), self.shift)
