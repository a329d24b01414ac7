"""DDPM's sampler (Ho et al., 2020, arXiv:2006.11239), on some of its steps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from ..base.finite import checked
from ..base.rng import Rng
from ..base.schema import Count, NonNegative, Positive

if TYPE_CHECKING:
    from ..models.audio.band_denoiser import BandDenoiser


@dataclass(frozen=True)
class AncestralSampler:
    steps: Count = 20
    clip: Positive = 5.0
    temperature: NonNegative = 1.0  # scales all the noise that it draws

    def times(self, total: int) -> list[int]:
        """The timesteps to visit: 999, 949, ..., 49 for 20 steps of 1,000."""
        return sorted(
            {total - 1 - i * total // self.steps for i in range(self.steps)}, reverse=True
        )

    def __call__(self, model: "BandDenoiser", condition: Tensor, length: int, rng: Rng) -> Tensor:
        alpha_bars = model.config.schedule.alpha_bars().tolist()
        times = self.times(len(alpha_bars))
        x = self.temperature * rng.normal(*model.target_shape(length))
        for t, following in zip(times, [*(alpha_bars[t] for t in times[1:]), 1.0], strict=True):
            now, noise = alpha_bars[t], model(x, x.new_full((len(x),), t).long(), condition)
            a = now / following
            x = (x - (1 - a) / (1 - now) ** 0.5 * noise) / a**0.5
            if variance := (1 - a) * (1 - following) / (1 - now):
                x = x + self.temperature * variance**0.5 * rng.normal(*x.shape[1:])
            x = checked(x).clamp(-self.clip, self.clip)
        return x
