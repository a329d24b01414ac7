"""Sampling from a flow map, whose network gives the mean velocity between two noise levels."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np
from torch import Tensor

from ..base.condition import Condition
from ..base.errors import UserError
from ..base.rng import Rng
from ..base.schema import Guidance
from ..models.base import Denoiser
from .guidance import Negative
from .samplers import FewStepSampler, Shape


@dataclass(frozen=True)
class FlowMapSampler(FewStepSampler):
    """Steps from each of `sigmas` to the next, and then to 0, with no fresh noise or guidance."""

    method: Literal["flow_map"]  # type: ignore[assignment]

    def __call__(
        self, model: Denoiser, shape: Shape, cond: Condition, rng: Rng, negative: Negative = None
    ) -> Tensor:
        if not model.takes_sigma_end:
            raise UserError("The sampler flow_map needs a model that solver=meanflow has trained.")
        x = model.start(rng.normal(*shape), self.sigmas[0])
        for sigma, end in pairwise([*self.sigmas, 0.0]):
            levels = x.new_full((len(x),), sigma), x.new_full((len(x),), end)
            x = x - (sigma - end) * model(x, levels[0], cond, sigma_end=levels[1])
        return x

    def adjusted(self, steps: int | None, guidance: Guidance | None) -> "FlowMapSampler":
        """Take any number of steps, at levels that are interpolated between the sampler's own."""
        super().adjusted(None, guidance)  # which refuses guidance
        places = np.linspace(0, self.steps, steps or self.steps, endpoint=False)
        levels = np.interp(places, range(self.steps + 1), [*self.sigmas, 0.0])
        return replace(self, sigmas=tuple(levels.tolist()))
