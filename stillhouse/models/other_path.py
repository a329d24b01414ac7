"""The base of the released networks that were trained on another path than the flow's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..base.condition import Condition
from .base import Denoiser


class OtherPathDenoiser(Denoiser):
    """Converts to the flow's terms in `forward`, which with `stock=True` converts nothing."""

    def start(self, noise: Tensor, sigma: float) -> Tensor:
        return noise * math.hypot(sigma, 1 - sigma)

    def set_timesteps(
        self, scheduler: Any, steps: int, shape: Sequence[int], device: torch.device
    ) -> None:
        scheduler.set_timesteps(steps, device=device)

    def stock_output(self, x: Tensor, timestep: Tensor, cond: Condition) -> Tensor:
        copies = len(cond) // len(x)
        output: Tensor = self(torch.cat([x] * copies), timestep.repeat(copies), cond, stock=True)
        return output
