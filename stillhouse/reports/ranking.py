"""Which runs have the best scores, among those that were scored alike."""

from collections import defaultdict
from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

from ..base.scores import higher_is_better
from .runs import Run

_WHAT_IS_SCORED = (
    *("datasource.kind", "datasource.train", "datasource.valid", "datasource.evaluate"),
    *("score.features", "score.model", "compression_model_checkpoint"),
)


class Ranking(NamedTuple):
    runs: list[int]  # by their places on the page
    leading: str  # the score that names the best run
    best: dict[str, list[int]]  # by score; several if they tie


def direction(score: str, runs: Sequence[Run]) -> bool | None:
    """Whether higher is better. A plug-in's score that chooses a checkpoint is better lower."""
    return False if any(run.best_by == score for run in runs) else higher_is_better(score)


def rankings(runs: Sequence[Run]) -> list[Ranking]:
    """A ranking for each set of runs that share their data, features, stage and sample count."""
    groups = defaultdict(list)
    for number, run in enumerate(runs):
        if run.leading_score:
            stage = run.scored[0]
            keys = (*_WHAT_IS_SCORED, f"dataset.{stage}.num_samples")
            against_teacher = run.config.get("compare.against") == "teacher"
            setting = repr([against_teacher, *map(run.config.get, keys)])
            groups[stage, run.leading_score, setting].append(number)
    found = []
    ways = {name: direction(name, runs) for run in runs for name in run.scores}
    for (_, leading, _), numbers in groups.items():
        best = {
            name: _best({n: runs[n].scores[name] for n in numbers if name in runs[n].scores}, way)
            for name, way in ways.items()
        }
        found += [Ranking(numbers, leading, best)] if best.get(leading) else []
    return found


def _best(values: dict[int, float | None], higher: bool | None) -> list[int]:
    """The runs with the best value. There are none if the score has no better way, or no rival."""
    known = {n: value for n, value in values.items() if value is not None and isfinite(value)}
    if higher is None or len(values) < 2 or not known:
        return []
    best = (max if higher else min)(known.values())
    return [n for n, value in known.items() if value == best]
