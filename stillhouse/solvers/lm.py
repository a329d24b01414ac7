"""A language model of a frozen codec's tokens: MusicGen (Copet et al., 2023, arXiv:2306.05284)
and AudioGen (Kreuk et al., 2022, arXiv:2209.15352), which differ in their data.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..losses.codebooks import cross_entropies, histogram
from ..modalities.audio_lm import AudioLMEvaluator
from ..models.musicgen.network import AudioLM, dropped
from ..models.musicgen.tokens import delayed


@dataclass
class LMSolver:
    model: Learner[AudioLM]
    condition_dropout: float
    melody_dropout: float
    unigram: Tensor  # [K, cardinality]: how often training has seen each code
    evaluator: AudioLMEvaluator
    best_by = "ce"

    @property
    def learners(self) -> dict[str, Learner[AudioLM]]:
        return {"model": self.model}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        batches, world = next(data), self.model.world
        counts = histogram(torch.cat([b.x for b in batches]), self.model.module.special)
        world.sum_([counts := counts.contiguous()])
        self.unigram += counts
        frames = counts[0].sum().clamp_min(1) / (len(batches) * world.size)
        return self.model.update(partial(self.loss, frames), batches, rng).metrics

    def loss(self, frames: Tensor, batch: Batch, rng: Rng) -> Loss:
        """The cross-entropy of the next tokens, averaged over the codebooks.

        `frames` is the mean count of real frames in a micro-batch, so that all weigh the same.
        """
        drops = rng.uniform() < self.condition_dropout, rng.uniform() < self.melody_dropout
        cond = dropped(batch.cond, *drops)
        ce = self.summed_errors(batch.x, cond) / frames
        return Loss.from_mean(ce.mean(), 1, **{f"ce_q{k}": x for k, x in enumerate(ce, start=1)})

    def summed_errors(self, codes: Tensor, cond: Condition) -> Tensor:
        """Each codebook's summed cross-entropy, [K].

        Each place of the delay pattern predicts the next; padding is not scored.
        """
        model = self.model.module
        sequence = delayed(codes, model.special, model.config.streams_per_delay)
        return cross_entropies(model(sequence[..., :-1], cond), sequence[..., 1:])

    def evaluate(self, stage: Stage) -> Scores:
        scores = self.evaluator.likelihood(stage, self.summed_errors, self.unigram)
        if stage.name == "evaluate":
            with self.model.gathered():
                scores |= self.evaluator.scores(stage, self.model.module, self.unigram)
        return scores

    def generate(self, stage: Stage, stem: Path) -> Path:
        with self.model.gathered():
            return self.evaluator.samples(stage, self.model.module, stem)
