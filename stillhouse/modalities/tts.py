"""Scores and samples for a model of speech."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from ..base import files
from ..data.batch import partners
from ..data.speech.shards import Utterance
from ..engine.solver import Scores, Stage
from ..metrics.audio import Clip, Measure, scores_of, tallies
from ..pipelines.speaker import Line, Speaker
from ..reports.sample_metadata import SampleMetadata
from .sound_previews import write_clips


@dataclass(frozen=True)
class TTSEvaluator:
    """Evaluates TTS, speaking each text in its language, uninstructed."""

    speaker: Speaker
    measures: Sequence[Measure]
    unseen: Sequence[Utterance]
    seen: Sequence[Utterance]  # of the training data
    shown: Sequence[Utterance]
    prompts: Sequence[str] | None  # for the samples, in place of those
    batch_size: int
    rows: Sequence[str]  # of those that `scores` describes; "" is the model's own

    def scores(self, stage: Stage) -> Scores:
        """Score speech that is generated at its real length, beside its baselines.

        `shuffled` says another utterance's text, `prompted` has that utterance as its voice,
        `estimated` has the length that a user gets, and `codec` is the real tokens. `recall` is
        of texts that the model was trained on.
        """
        scores: Scores = {}
        if self.measures and self.speaker.codec:
            for name in self.rows if self.unseen else ():
                scores |= self._scores(stage, self.unseen, name, name)
            for name in ("", "shuffled", "codec") if self.seen else ():
                scores |= self._scores(stage, self.seen, name, f"recall_{name}".rstrip("_"))
        return scores

    def _scores(self, stage: Stage, utterances: Sequence[Utterance], how: str, name: str) -> Scores:
        partner, speaker = partners(len(utterances)), self.speaker

        def sums(rows: range) -> list[Tensor]:
            reals, others = [utterances[n] for n in rows], [utterances[partner[n]] for n in rows]
            lines = [self._line(stage, row, real) for row, real in zip(rows, reals, strict=True)]
            for place, other in enumerate(others):
                if how == "shuffled":
                    lines[place] = replace(lines[place], text=other.label["text"])
                elif how == "estimated":
                    frames = max(round(speaker.frames(lines[place].text)), 1)
                    lines[place] = replace(lines[place], frames=frames)
                elif how == "prompted":
                    lines[place] = replace(
                        lines[place], voice=self._codes(other), voice_text=other.label["text"]
                    )
            made = list(map(self._codes, reals)) if how == "codec" else speaker.codes(lines)
            voices = reals if how == "codec" else others
            return tallies(self.measures, list(map(self._clip, made, voices, reals)))

        count, size = len(utterances), self.batch_size
        return stage.scored(lambda: scores_of(self.measures, stage.add_up(sums, count, size), name))

    def _clip(self, codes: np.ndarray, voice: Utterance, real: Utterance) -> Clip:
        """Decode a sample, and the voice to compare it with, unless all measures use the text."""
        assert self.speaker.codec
        wav = reference = self.speaker.decode(codes).cpu()
        if not all(measure.needs_text for measure in self.measures):
            reference = self.speaker.decode(self._codes(voice)).cpu()
        return Clip(wav, reference, self.speaker.codec.sample_rate, real.label["text"])

    def samples(self, stage: Stage, folder: Path) -> Path:
        """Write each text's sample, any real clip, and a spectrogram; with no codec, tokens."""
        folder.mkdir(exist_ok=True)
        metadata = SampleMetadata()
        speaker, lines = self.speaker, [self._line(stage, *each) for each in enumerate(self.shown)]
        if self.prompts:
            lines = [
                Line(text, (stage.rng.key, n), max(round(speaker.frames(text)), 1))
                for n, text in enumerate(self.prompts)
            ]

        def write(rows: range, own: bool) -> None:
            with metadata.timing("model", len(rows), stage.world.device, speaker.sampler.steps):
                made = speaker.codes(lines[rows.start : rows.stop])
            for row, codes in zip(rows, made, strict=True) if own else ():
                stem = folder / f"{row:03d}"
                if speaker.codec:
                    pair = {} if self.prompts else {"real": self._codes(self.shown[row])}
                    clips = {
                        k: speaker.decode(x).cpu() for k, x in (pair | {"sample": codes}).items()
                    }
                    write_clips(clips, stem, speaker.codec.sample_rate, lines[row].text)
                else:
                    files.write_text(stem.with_suffix(".txt"), lines[row].text + "\n")
                    with files.replacing(stem.with_suffix(".npy")) as path, path.open("wb") as file:
                        np.save(file, codes)

        stage.share(write, len(lines), self.batch_size)
        stage.world.on_main(lambda: metadata.write(folder))
        return folder

    def _line(self, stage: Stage, row: int, real: Utterance) -> Line:
        label, frames = real.label, max(real.codes.shape[1], 1)
        return Line(label["text"], (stage.rng.key, row), frames, label.get("language_id"))

    def _codes(self, utterance: Utterance) -> np.ndarray:
        return utterance.codes[: self.speaker.model.config.codebooks]
