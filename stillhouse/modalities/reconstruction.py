"""Scores and samples for any solver that reconstructs audio."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..base.finite import checked
from ..base.rng import Rng
from ..data.audio.segments import Segments
from ..engine.solver import Scores, Stage
from ..metrics.audio import Clip, Measure, scores_of, tallies
from ..reports.sample_metadata import SampleMetadata
from .sound_previews import write_clips


class Played(NamedTuple):
    wav: Tensor  # [1, C, at least T]
    codes: Tensor | None = None  # [1, K, frames], if their use is to be counted
    cardinality: int = 0


Player = Callable[[Tensor, Rng], Played]


@dataclass(frozen=True)
class ReconstructionEvaluator:
    """Evaluates reconstructions, one unpadded clip at a time, so that no batch changes a score."""

    splits: Mapping[str, Segments]
    measures: Mapping[str, Sequence[Measure]]  # by stage
    band: Callable[[Tensor], Tensor] = lambda wav: wav  # the part of the originals that is modelled

    def scores(
        self, stage: Stage, player: Player, baseline: str | None = None, mismatched: bool = False
    ) -> Scores:
        """Score `player`'s reconstructions of the stage's clips.

        With `mismatched`, the player is given the next clip, repeated or cut to the length, and
        the slow measures are left out.
        """
        segments = self.splits[stage.name]
        measures = self.measures["valid" if mismatched else stage.name]
        used: list[Tensor] = []

        def sums(rows: range) -> list[Tensor]:
            clip, played = self._play(stage, player, rows.start, mismatched)
            if any(measure.needs_text for measure in measures):
                clip = clip._replace(text=segments.transcript(rows.start))
            if played.codes is not None:
                codes = played.codes[0].cpu()
                seen = torch.zeros(len(codes), played.cardinality, dtype=torch.bool)
                used[:] = [(used or [seen])[0].scatter(1, codes, True)]
            return tallies(measures, [clip])

        def measured() -> Scores:
            totals = stage.add_up(sums, len(segments), stage.world.data_size)
            scores = scores_of(measures, totals, baseline)
            if used and not baseline:
                seen = torch.stack(stage.world.gather(used[0])).any(0)
                scores["codes_used"] = float(seen.double().mean())
            return scores

        return stage.scored(measured)

    def samples(self, stage: Stage, player: Player, folder: Path) -> Path:
        """Write each clip's original, its reconstruction, and a spectrogram of both."""
        segments, metadata = self.splits[stage.name], SampleMetadata()
        folder.mkdir(exist_ok=True)

        def timed(wav: Tensor, rng: Rng) -> Played:
            with metadata.timing("model", 1, wav.device):
                return player(wav, rng)

        def write(rows: range, own: bool) -> None:
            if not own:
                return
            clip, _ = self._play(stage, timed, rows.start)
            pair = {"original": clip.reference, "reconstruction": clip.estimate}
            write_clips(pair, folder / f"{rows.start:03d}", clip.sample_rate)

        stage.share(write, len(segments), stage.world.data_size)
        stage.world.on_main(lambda: metadata.write(folder))
        return folder

    def _play(
        self, stage: Stage, player: Player, index: int, mismatched: bool = False
    ) -> tuple[Clip, Played]:
        segments = self.splits[stage.name]
        given = wav = segments.clip(index)
        if mismatched:
            other = segments.clip((index + 1) % len(segments))
            given = other[:, torch.arange(wav.shape[1]) % other.shape[1]]
        played = player(given[None].to(stage.world.device), stage.rng.at(range(index, index + 1)))
        estimate = checked(played.wav[0, :, : wav.shape[1]].float().cpu())
        return Clip(estimate, self.band(wav), segments.sample_rate), played
