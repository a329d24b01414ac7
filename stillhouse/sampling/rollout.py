"""How a few-step student makes a sample in training."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ..base.rng import Rng
from ..data.batch import Batch
from ..models.base import Denoiser
from .samplers import FewStepSampler


@dataclass(frozen=True)
class Rollout:
    """Draws a step k and returns the clean estimate there. Only that pass has gradients.

    `simulate` reaches step k with the sampler, as inference does. `data_latent` noises real data
    instead, which saves k passes but trains on inputs that inference never sees.
    """

    sampler: FewStepSampler
    mode: Literal["simulate", "data_latent"]
    last_step_only: bool = False  # for `simulate`; on real data, it would leave the rest untrained

    def __call__(self, student: Denoiser, batch: Batch, rng: Rng) -> Tensor:
        k = rng.shared_index(self.sampler.steps)
        if self.mode == "simulate":
            k = self.sampler.steps - 1 if self.last_step_only else k
            x = self.sampler.input_at(k, student, batch.cond, rng)
        else:
            x = batch.x.lerp(rng.normal(*student.shape), self.sampler.sigmas[k])
        return self.sampler.jump(student, x, k, batch.cond)
