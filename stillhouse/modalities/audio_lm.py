"""Scores and samples for a language model of audio."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ..base.condition import Condition
from ..data.audio.described import Described
from ..data.audio.sidecars import SoundInfo
from ..data.batch import Rows, partners
from ..engine.solver import Scores, Stage
from ..losses.codebooks import histogram
from ..metrics.audio import Clip, Measure, scores_of, tallies
from ..models.musicgen.network import AudioLM
from ..models.musicgen.tokens import TokenSampler
from ..models.token_choice import drawn
from ..pipelines.coding import decoded
from ..pipelines.lm_preprocessor import AudioLMPreprocessor
from ..reports.sample_metadata import SampleMetadata
from .sound_previews import write_clips

_PRIOR = 0.5  # the count that the unigram model adds to each code's


@dataclass(frozen=True)
class AudioLMEvaluator:
    """Evaluates a language model of audio. Clips longer than the training window are cut to it."""

    splits: Mapping[str, Described]
    batch_sizes: Mapping[str, int]
    preprocessor: AudioLMPreprocessor
    sampler: TokenSampler
    measures: Sequence[Measure]
    prompts: Sequence[str] | None  # for the samples, in place of the split's captions

    def likelihood(
        self, stage: Stage, errors: Callable[[Tensor, Condition], Tensor], unigram: Tensor
    ) -> Scores:
        """Score cross-entropy in nats, beside a baseline of each code's frequency in training."""
        surprise = -((unigram + _PRIOR) / (unigram + _PRIOR).sum(dim=1, keepdim=True)).log()

        def sums(rows: range) -> list[Tensor]:
            clips = [self._real(stage, row) for row in rows]
            wavs = self.splits[stage.name].stacked([wav for wav, _ in clips])
            stored = Rows(wavs[..., : self._length(stage)], [info for _, info in clips])
            codes, cond, *_ = self.preprocessor.inputs(stored)
            assert isinstance(cond, Condition)
            counts = histogram(codes, unigram.shape[1])
            own = errors(codes, cond)
            return [own, (counts * surprise).sum(dim=1), counts.sum(dim=1)]

        ours, baseline, frames = self._add_up(stage, sums)
        ce = ours / frames
        scores = {"ce": float(ce.mean()), "ppl": float(ce.mean().exp())}
        scores |= {f"ce_q{k}": float(x) for k, x in enumerate(ce, start=1)}
        return scores | ({"unigram/ce": float((baseline / frames).mean())} if unigram.any() else {})

    def scores(self, stage: Stage, model: AudioLM, unigram: Tensor) -> Scores:
        """Generate and score a sample for each real clip's caption and melody.

        `shuffled` pairs each with another clip and caption, `unigram` draws codes by their
        frequency, and `codec` is the real clip through the codec.
        """
        if not self.measures:
            return {}
        preprocessor, partner = self.preprocessor, partners(len(self.splits[stage.name]))
        wanted = dict.fromkeys(["", "codec", *["unigram"] * bool(unigram.any())], self.measures)
        wanted["shuffled"] = [measure for measure in self.measures if measure.paired]

        def sums(rows: range) -> list[Tensor]:
            reals = [self._clip(stage, row) for row in rows]
            made = self._made(stage, model, rows, reals)
            weights = (unigram + _PRIOR)[:, None]
            estimates: dict[str, Iterable[Tensor]] = {
                "": made,
                "shuffled": made,
                "codec": (preprocessor.encode(real.reference[None])[0] for real in reals),
                "unigram": (drawn(weights, each) for each in self._uniform(stage, rows)),
            }
            found = []
            for name, measures in wanted.items():
                against = (
                    [self._clip(stage, partner[row]) for row in rows]
                    if name == "shuffled"
                    else reals
                )
                found += tallies(measures, list(map(self._decoded, estimates[name], against)))
            return found

        def measured() -> Scores:
            totals, scores = iter(self._add_up(stage, sums)), Scores()
            for name, measures in wanted.items():
                scores |= scores_of(measures, [next(totals) for _ in measures], name)
            return scores

        return stage.scored(measured)

    def samples(self, stage: Stage, model: AudioLM, folder: Path) -> Path:
        """Write each caption's text, a sample, any real clip of it, and a spectrogram."""
        folder.mkdir(exist_ok=True)
        rate, silence, metadata = (
            self.preprocessor.codec.sample_rate,
            torch.zeros(1, 0),
            SampleMetadata(),
        )

        def write(rows: range, own: bool) -> None:
            if self.prompts:
                reals = [Clip(silence, silence, rate, self.prompts[row]) for row in rows]
            else:
                reals = [self._clip(stage, row) for row in rows]
            with metadata.timing("model", len(rows), stage.world.device):
                made = self._made(stage, model, rows, reals)
            for row, real, codes in zip(rows, reals, made, strict=True) if own else ():
                clips = {"real": real.reference} if real.reference.numel() else {}
                clips["sample"] = decoded(self.preprocessor.codec, codes).cpu()
                write_clips(clips, folder / f"{row:03d}", rate, real.text)

        count = len(self.prompts or self.splits[stage.name])
        stage.share(write, count, self.batch_sizes[stage.name])
        stage.world.on_main(lambda: metadata.write(folder))
        return folder

    def _add_up(self, stage: Stage, function: Callable[[range], list[Tensor]]) -> list[Tensor]:
        return stage.add_up(function, len(self.splits[stage.name]), self.batch_sizes[stage.name])

    def _length(self, stage: Stage) -> int:
        window = max(round(self.sampler.window_s * self.preprocessor.codec.sample_rate), 1)
        return min(self.splits[stage.name].length or window, window)

    def _real(self, stage: Stage, row: int) -> tuple[Tensor, SoundInfo]:
        wav, info = self.splits[stage.name].segment(row)
        wav = wav[:, : self._length(stage)]
        return wav, replace(info, n_frames=wav.shape[1])

    def _clip(self, stage: Stage, row: int) -> Clip:
        """A row's real clip with its caption. An empty one becomes one sample of silence."""
        wav, info = self._real(stage, row)
        wav = wav if wav.numel() else torch.zeros(len(wav), 1)
        return Clip(wav, wav, info.sample_rate, info.description)

    def _uniform(self, stage: Stage, rows: range) -> Tensor:
        frames = -(-self._length(stage) // self.preprocessor.codec.hop)
        return stage.rng.at(rows).uniform(self.preprocessor.config.codebooks, frames)

    def _made(self, stage: Stage, model: AudioLM, rows: range, reals: list[Clip]) -> Tensor:
        captions, melodies = [real.text for real in reals], [real.reference for real in reals]
        uniform = self._uniform(stage, rows)
        return self.preprocessor.sample(model, self.sampler, captions, melodies, uniform)

    def _decoded(self, codes: Tensor, real: Clip) -> Clip:
        wav = decoded(self.preprocessor.codec, codes)[:, : real.reference.shape[1]]
        return real._replace(estimate=wav.cpu())
