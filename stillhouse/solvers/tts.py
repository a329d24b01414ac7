"""Text-to-speech by masked diffusion, as in OmniVoice (Zhu et al., 2026, arXiv:2604.00688)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.rng import Rng, send
from ..data.speech.documents import Document
from ..engine.learner import Learner, Loss, Metrics
from ..engine.packed_stream import PackedStream
from ..engine.solver import Scores, Stage
from ..modalities.tts import TTSEvaluator
from ..pipelines.packs import SpeechBatch, collate

if TYPE_CHECKING:  # it needs the audio extra
    from ..models.tts.network import SpeechModel


@dataclass
class TTSSolver:
    model: Learner["SpeechModel"]
    weights: Tensor  # [K], which add up to 1
    dev: Sequence[list[Document]]  # packs, whose masks never change
    evaluator: TTSEvaluator
    best_by: str | None = None
    keep_by = "ce"

    @property
    def learners(self) -> dict[str, Learner["SpeechModel"]]:
        return {"model": self.model}

    def step(self, data: PackedStream, rng: Rng) -> Metrics:
        batches: list[Any] = next(data)
        world = self.model.world
        cells = np.sum([list(map(len, b.targets)) for b in batches], axis=0)
        tokens = sum(b.real_tokens for b in batches), sum(len(b.inputs.text) for b in batches)
        sums = send(torch.tensor([*cells, *tokens, data.skipped]).float(), world.device)
        world.sum_([sums])
        per_batch = sums[:-3].clamp_min(1) / (len(batches) * world.size)
        real, room, skipped = sums[-3:]
        metrics = self.model.update(partial(self.loss, per_batch), batches, rng).metrics
        return metrics | {"padding": 1 - real / room, "overlong": skipped}

    def loss(self, cells: Tensor, batch: SpeechBatch, rng: Rng) -> Loss:
        """The cross-entropy of the masked cells, weighted by codebook.

        `cells` is each codebook's mean count in a micro-batch, so that all weigh the same.
        """
        ce = self.summed_errors(batch) / cells
        terms = {f"ce_q{k}": x for k, x in enumerate(ce, start=1)}
        return Loss.from_mean((self.weights * ce).sum(), 1, **terms)

    def summed_errors(self, batch: SpeechBatch) -> Tensor:
        """Each codebook's cross-entropy, summed over its masked cells: [K]."""
        pairs = zip(self.model.module(batch.inputs), batch.targets, strict=True)
        return torch.stack([F.cross_entropy(*pair, reduction="sum") for pair in pairs])

    def evaluate(self, stage: Stage) -> Scores:
        def sums(rows: range) -> list[Tensor]:
            config, pack = self.model.module.config, self.dev[rows.start]
            batch = collate(config, stage.world.device, 0, [pack], rows)
            return [self.summed_errors(batch), torch.tensor(list(map(len, batch.targets)))]

        scores = {}
        if self.dev:
            errors, cells = stage.add_up(sums, len(self.dev), stage.world.data_size)
            ce = errors / cells.clamp_min(1)
            scores = {"ce": float((self.weights.cpu() * ce).sum())}
            scores |= {f"ce_q{k}": float(x) for k, x in enumerate(ce, start=1)}
        if stage.name == "evaluate":
            with self.model.gathered():
                scores |= self.evaluator.scores(stage)
        return scores

    def generate(self, stage: Stage, stem: Path) -> Path:
        with self.model.gathered():
            return self.evaluator.samples(stage, stem)
