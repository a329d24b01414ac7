"""Multi-band diffusion (San Roman et al., 2023, arXiv:2308.02560): one band of a decoder for a
frozen codec's codes.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..modalities.reconstruction import Played, ReconstructionEvaluator
from ..models.audio.codec import Codec
from ..pipelines.audio import decode_by_diffusion
from ..sampling.ancestral import AncestralSampler

if TYPE_CHECKING:  # it needs the audio extra
    from ..models.audio.band_denoiser import BandDenoiser


@dataclass
class DiffusionSolver:
    model: Learner["BandDenoiser"]
    codec: Codec  # frozen
    even_weights: bool  # scale each step's error so that a linear guess would score 1
    sampler: AncestralSampler
    evaluator: ReconstructionEvaluator
    best_by = None

    @property
    def learners(self) -> dict[str, Learner["BandDenoiser"]]:
        return {"model": self.model}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        return self.model.update(self.loss, next(data), rng).metrics

    def loss(self, batch: Batch, rng: Rng) -> Loss:
        model = self.model.module
        with torch.no_grad():
            x = model.target(batch.x)
            condition = model.condition_on(self.codec, self._codes(batch.x))
        t, noise = (rng.uniform() * len(model.alpha_bars)).long(), rng.normal(*x.shape[1:])
        data_power, noise_power = model.powers(t)
        noised = (1 - noise_power).sqrt() * x + noise_power.sqrt() * noise
        error = (model(noised, t, condition) - noise).square()
        if self.even_weights:
            error = error * (data_power + noise_power) / data_power
        return Loss.from_mean(error.mean(), len(x))

    def evaluate(self, stage: Stage) -> Scores:
        """Score the band's decoding. The controls are another clip's codes and the codec itself."""
        scores = self.evaluator.scores(stage, self.play)
        if stage.name == "evaluate":
            scored, raw = partial(self.evaluator.scores, stage), partial(self.play, match=False)
            scores |= scored(self.play, "other_codes", mismatched=True)
            if self.model.module.takes_codecs_levels:
                scores |= scored(raw, "unmatched")
                scores |= scored(raw, "unmatched_other_codes", mismatched=True)
            scores |= scored(self._by_the_codec, "codec")
        return scores

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.evaluator.samples(stage, self.play, stem)

    def play(self, wav: Tensor, rng: Rng, match: bool = True) -> Played:
        band = (self.model.module, self.sampler)
        return Played(decode_by_diffusion([band], self.codec, self._codes(wav), rng, match))

    def _by_the_codec(self, wav: Tensor, rng: Rng) -> Played:
        return Played(self.evaluator.band(self.codec.decode(self._codes(wav))))

    def _codes(self, wav: Tensor) -> Tensor:
        return self.codec.encode(wav, self.model.module.config.codebooks)
