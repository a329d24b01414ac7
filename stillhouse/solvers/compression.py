"""Training a neural codec as EnCodec is trained (Defossez et al., 2022, arXiv:2210.13438)."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..base.finite import checking_parts
from ..base.rng import Rng
from ..data.batch import Batch
from ..engine.learner import Learner, Loss, Metrics
from ..engine.solver import Scores, Stage
from ..engine.stream import Stream
from ..losses.adversarial import Criteria
from ..losses.balancer import Balancer
from ..modalities.reconstruction import Played, ReconstructionEvaluator
from ..models.audio.adversaries import Adversary
from ..models.audio.codec import Codec, Reconstruction
from ..models.audio.quantizer import CodebookRule

_SEEDS = 1 << 62


@dataclass(frozen=True)
class Coded(Batch):
    out: Reconstruction


@dataclass(frozen=True)
class AdversarialLoss:
    learner: Learner[Adversary]
    criteria: Criteria

    def adversary_loss(self, batch: Coded, rng: Rng) -> Loss:
        real, fake = map(self.learner.module, (batch.x, batch.out.wav.detach()))
        return Loss.from_mean(self.criteria.adversary(real, fake), len(batch.x))

    def __call__(self, estimate: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The codec's adversarial and feature-matching losses."""
        with self.learner.frozen():
            real, fake = map(self.learner.module, (target, estimate))
        return self.criteria.generator(fake), self.criteria.features(real, fake)


@dataclass
class CompressionSolver:
    codec: Learner[Codec]
    losses: Mapping[str, nn.Module]
    adversaries: Mapping[str, AdversarialLoss]
    adversary_every: int  # each trains with a probability of 1 over this
    balancer: Balancer
    codebook_rule: CodebookRule | None  # None: they stay as they are
    quantizer_dropout: bool
    penalty_weight: float
    evaluator: ReconstructionEvaluator
    best_by = None  # the latest is the best: no one score says how a codec sounds

    @property
    def learners(self) -> dict[str, Learner[Any]]:
        return {"codec": self.codec} | {name: a.learner for name, a in self.adversaries.items()}

    def step(self, data: Stream, rng: Rng) -> Metrics:
        batches, codec, rule = next(data), self.codec.module, self.codebook_rule
        drawn, seed = 1 + rng.shared_index(codec.num_codebooks), rng.shared_index(_SEEDS)
        codebooks = drawn if self.quantizer_dropout else None
        if rule and self.codec.updates == 0 and not codec.quantizer.started:
            with torch.no_grad():
                codec.quantizer.start(data.whole([codec.encoder(b.x) for b in batches]), rule, seed)
            if self.codec.ema:  # which must not remember the empty codebooks
                self.codec.ema.restart()

        # The balancer needs the whole batch's gradients before any is sent back. So with several
        # micro-batches, each passes through the codec again when its turn comes.
        again = len(batches) > 1
        with torch.set_grad_enabled(not again), self.codec.precision():
            coded = [Coded(b.x, b.cond, b.rows, codec(b.x, codebooks)) for b in batches]
        metrics = self.update_adversaries(coded, rng)
        values, gradients = zip(*map(self.losses_and_gradients, coded), strict=True)
        balanced, shares = self.balancer.balance(gradients, self.codec.world.sum_)
        parts = {b.rows: (v, g) for b, v, g in zip(coded, values, balanced, strict=True)}

        def loss(batch: Coded, rng: Rng) -> Loss:
            """A loss whose value is the weighted sum, and whose gradient is the balanced one."""
            out = codec(batch.x, codebooks) if again else batch.out
            terms, gradient = parts[batch.rows]
            pull = (out.wav * gradient).sum() / len(batch.x)
            value = sum(weight * terms[name] for name, weight in self.balancer.weights.items())
            total = value + (pull - pull.detach()) + self.penalty_weight * out.penalty
            return Loss.from_mean(total, len(batch.x), penalty=out.penalty, **terms)

        metrics = self.codec.update(loss, coded, rng).metrics | metrics
        if rule:
            codec.quantizer.learn(data.whole([b.out.latents.detach() for b in coded]), rule, seed)
        return metrics | {f"share_{name}": share for name, share in shares.items()}

    def update_adversaries(self, coded: list[Coded], rng: Rng) -> Metrics:
        metrics = Metrics()
        for name, each in self.adversaries.items():
            each.learner.module.refresh_norms()
            if rng.shared_index(self.adversary_every) == 0:
                metrics |= each.learner.update(each.adversary_loss, coded, rng).named(name)
        return metrics

    def losses_and_gradients(self, batch: Coded) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Each loss, and its gradient at the reconstruction for each clip on its own."""
        estimate = batch.out.wav.detach().requires_grad_()
        with self.codec.precision():
            terms = {name: loss(estimate, batch.x) for name, loss in self.losses.items()}
            for name, adversary in self.adversaries.items():
                terms[f"adv_{name}"], terms[f"feat_{name}"] = adversary(estimate, batch.x)
        sums = {name: term * len(estimate) for name, term in terms.items()}
        values = {name: term.detach() for name, term in terms.items()}
        return values, self.balancer.gradients(sums, estimate)

    def evaluate(self, stage: Stage) -> Scores:
        scores = self.evaluator.scores(stage, self.play)
        return scores | {"kbps": self.codec.module.bitrate / 1000}

    def generate(self, stage: Stage, stem: Path) -> Path:
        return self.evaluator.samples(stage, self.play, stem)

    def play(self, wav: Tensor, rng: Rng) -> Played:
        codec = self.codec.module
        with checking_parts(codec):
            codes = codec.encode(wav)
        return Played(codec.decode(codes), codes, codec.cardinality)
