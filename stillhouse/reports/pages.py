"""The page of one run, and the page that compares several."""

import functools
import json
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..base import files
from ..base.layout import REPORT
from ..engine.display import score_rows
from . import charts
from .charts import Chart, Dot
from .gallery import Gallery, gallery_of
from .runs import Run

logger = logging.getLogger(__name__)

MEDIA_BYTES = 24 << 20  # in a page
_MOST_STEPS = 24  # whose samples a run's page shows
_POINTS, _LEAST_POINTS, _POINTS_IN_A_CHART = 300, 60, 6000
_EVERY_S = 60


def write_page(runs: Sequence[Run], path: Path) -> None:
    if len(runs) == 1:
        own = {"run": runs[0], "galleries": _by_epoch(runs[0])}
    else:
        own = {"settings": _differing(runs), "galleries": _side_by_side(runs)}
    template = _templates().get_template("run.html" if len(runs) == 1 else "comparison.html")
    text = template.render(runs=runs, curves=_curves(runs), costs=_costs(runs), **own)
    with files.replacing(path) as partial:
        partial.write_text(text, "utf-8", "replace")  # a file's name may be no valid text


class RunReport:
    """Keeps a run's page up to date. Whatever goes wrong with it, training goes on."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._due = folder, time.monotonic() + _EVERY_S

    def __call__(self, now: bool) -> None:
        """Update the page: unless `now`, at most once a minute and for a hundredth of the time."""
        if now or time.monotonic() > self._due:
            began = time.monotonic()
            try:
                write_page([Run.at(self.folder)], self.folder / REPORT)
            except Exception as error:
                logger.warning("Could not update %s: %s", REPORT, error)
            self._due = time.monotonic() + max(_EVERY_S, 100 * (time.monotonic() - began))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"plot": charts, "score_rows": score_rows}
    templates.filters |= {"setting": _setting, "number": _number, "duration": _duration}
    return templates


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _number(value: float | None) -> str:
    return "nan" if value is None else f"{value:.4g}"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def _differing(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """The settings in which runs differ: by key, each run's value or "".

    A key that some runs lack counts if another has set it.
    """
    values = [run.settings | run.config for run in runs]
    chosen = dict.fromkeys(key for run in runs for key in run.settings)
    found = {}
    for key in chosen | dict.fromkeys(key for own in values for key in own):
        column = [own.get(key, "") for own in values]
        stated = [own[key] for own in values if key in own]
        if len(set(map(repr, column if key in chosen else stated))) > 1:
            found[key] = column
    return found


def _curves(runs: Sequence[Run]) -> list[Chart]:
    points = min(max(_POINTS_IN_A_CHART // len(runs), _LEAST_POINTS), _POINTS)
    names = dict.fromkeys(name for run in runs for name in run.curves if "/" not in name)
    leading = {"loss", *(f"valid {run.best_by}" for run in runs)}
    return [
        charts.line_chart(
            name, {n: run.curves[name] for n, run in enumerate(runs) if name in run.curves}, points
        )
        for name in sorted(names, key=lambda name: name not in leading)
    ]


def _costs(runs: Sequence[Run]) -> list[Chart]:
    """Each run's leading score against the time and the steps of a sample, with its baselines'."""

    def dots(score: str, cost_of: str) -> Iterator[Dot]:
        for number, run in enumerate(runs):
            for place, (role, cost) in enumerate(reversed(run.metadata.costs.items())):
                x = getattr(cost, cost_of)
                y = run.scored[1].get(f"{role}/{score}" if place else score)
                if x and y is not None:
                    label = f"{run.name}, {role}: {score} {y:.4g} at {x:.3g}"
                    yield Dot(number, x, y, label, baseline=place > 0)

    leading = (run.best_by or next(iter(run.scores), None) for run in runs)
    return [
        charts.dot_chart(score, name, found)
        for score in filter(None, dict.fromkeys(leading))
        for cost_of, name in (("each_s", "seconds per sample"), ("steps", "sampler steps"))
        if len(found := list(dots(score, cost_of))) > 1
    ]


def _by_epoch(run: Run) -> list[Gallery]:
    """A run's galleries: the best step's first, with half the room, then steps across the run."""
    if (best := run.shown_step) is None:
        return []
    others = [step for step in reversed(run.sampled_steps) if step != best]
    first = gallery_of(run.samples_at(best), best, MEDIA_BYTES // 2)
    room = MEDIA_BYTES - first.nbytes
    count = min(len(others), _MOST_STEPS - 1, room // max(first.nbytes, 1))
    places = (i * (len(others) - 1) // max(count - 1, 1) for i in range(count))
    return [
        first,
        *(gallery_of(run.samples_at(others[i]), others[i], room // count) for i in places),
    ]


def _side_by_side(runs: Sequence[Run]) -> dict[int, Gallery]:
    steps = {
        number: step for number, run in enumerate(runs) if (step := run.shown_step) is not None
    }
    room = MEDIA_BYTES // max(len(steps), 1)
    return {n: gallery_of(runs[n].samples_at(step), step, room) for n, step in steps.items()}
