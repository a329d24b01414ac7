"""A denoiser, bundled with everything it needs to make samples."""

from dataclasses import dataclass

from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..models.base import Denoiser
from .guidance import Negative, guided
from .samplers import FlowSampler, Sampler, Shape


@dataclass(frozen=True)
class Generator:
    """A denoiser, its sampler, the shape of a sample, and what guidance steers away from."""

    model: Denoiser
    sampler: Sampler
    shape: Shape
    negative: Negative = None

    def __call__(self, cond: Condition, rng: Rng) -> Tensor:
        """Make a sample for each row of `cond`, in the model's own space."""
        return self.sampler(self.model, self.shape, cond, rng, self.negative)

    def velocity(self, x: Tensor, sigma: Tensor, cond: Condition) -> Tensor:
        """The velocity at `x`, whose noise levels are `sigma` [B], guided as in sampling."""
        return guided(self.model, x, sigma, cond, self.sampler.guidance, self.negative)

    def solve(self, noise: Tensor, cond: Condition, steps: int | None = None) -> Tensor:
        """Follow a flow from `noise` to its sample, in `steps` or else in the sampler's own."""
        assert isinstance(self.sampler, FlowSampler), "a few-step model has no flow to follow"
        return self.sampler.adjusted(steps, None).solve(self.model, noise, cond, self.negative)
