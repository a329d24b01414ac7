"""The GAN head on a teacher's features. `config/solver/ladd.yaml` explains the keys."""

from dataclasses import dataclass

from ..base.errors import UserError
from ..base.schema import Fraction, NonNegative, Positive
from ..config.schema import OptimizerConfig
from ..models.base import Denoiser
from ..solvers.discriminator import Discriminator
from .denoiser_context import DenoiserContext


@dataclass(frozen=True)
class HeadConfig:
    shift: Positive
    sigma_min: Fraction
    sigma_max: Fraction
    r1_weight: NonNegative
    r1_noise: Positive
    optim: OptimizerConfig

    def check(self, key: str) -> None:
        if self.sigma_min > self.sigma_max:
            raise ValueError(
                f"{key}.sigma_min={self.sigma_min} must not exceed "
                f"{key}.sigma_max={self.sigma_max}."
            )


def get_discriminator(
    cfg: HeadConfig, ctx: DenoiserContext, teacher: Denoiser, setting: str
) -> Discriminator:
    """Build the discriminator. Errors name `setting` as what asked for it."""
    if not teacher.feature_count:
        raise UserError(
            f"{setting} needs features for its head, and {type(teacher).__name__} has no "
            "feature_count."
        )
    head = ctx.learner(ctx.networks.feature_head(teacher), cfg.optim, ctx.cfg.optim.total_updates)
    return Discriminator(
        head, teacher, cfg.sigma_min, cfg.sigma_max, cfg.shift, cfg.r1_weight, cfg.r1_noise
    )
