"""What the builders of the continuous-time solvers share: `meanflow`, `scm` and `rcm`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field
from torch import nn

from ..base.errors import UserError
from ..base.schema import Natural, NonNegative, Positive
from ..config.schema import Rule
from ..models.base import Denoiser
from ..sampling.levels import Levels
from ..sampling.path import Times
from ..sampling.samplers import check_descending
from .denoiser_context import DenoiserContext

logger = logging.getLogger(__name__)

_DIFFERENCE = 0.005  # that of the published recipes for Wan


@dataclass(frozen=True)
class ContinuousConfig:
    """The keys that the three solvers' sections have in common."""

    SECTION: ClassVar[str]

    steps: tuple[float, ...]
    guidance: NonNegative | None
    times: Times
    mean: float
    std: Positive
    shift: Positive
    warmup: Natural
    finite_difference: Annotated[float, Field(ge=1e-6, le=0.5)] | None

    def __post_init__(self) -> None:
        check_descending(f"{self.SECTION}.steps", self.steps, top=1000)

    def rules(self) -> Iterator[Rule]:
        own = self.SECTION
        yield Rule(f"{own}.mean {own}.std", f"{own}.times", self.times == "logit_normal")

    @property
    def sigmas(self) -> list[float]:
        return [step / 1000 for step in self.steps]

    def levels(self, student: Denoiser) -> Levels:
        return Levels(self.times, self.mean, self.std, self.shift, student.nearest_level(1.0))

    def check(self, ctx: DenoiserContext) -> None:
        """Refuse data with no samples, and a network whose derivative would mislead."""
        ctx.require_samples(f"solver={self.SECTION}")
        if ctx.binding.model.boundary is not None:
            raise UserError(
                f"solver={self.SECTION} cannot train a model of two experts: its derivative in "
                "sigma does not cross their boundary. Distil it with solver=dmd."
            )
        for name, module in ctx.binding.model.named_modules():
            if isinstance(module, nn.Dropout) and module.p:
                raise UserError(
                    f"solver={self.SECTION} cannot train a model with dropout, which its {name} "
                    "has: the derivative and the loss would be of two different networks."
                )

    def guidance_in(self, ctx: DenoiserContext) -> float:
        """The guidance that the student takes in, once `check` has ruled out two experts."""
        guidance = ctx.guidance(f"{self.SECTION}.guidance", self.guidance, "teacher")
        return guidance[0] if isinstance(guidance, tuple) else guidance

    def difference(self, student: Denoiser) -> float | None:
        """The step of the finite difference for this network, or None for forward mode."""
        if self.finite_difference or student.has_forward_mode:
            return self.finite_difference
        logger.info(
            "This %s has no forward-mode derivative, so %s.finite_difference is %g.",
            *(type(student).__name__, self.SECTION, _DIFFERENCE),
        )
        return _DIFFERENCE
