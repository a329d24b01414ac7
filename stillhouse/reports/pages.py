"""The page of one run, and the page that compares several."""

import functools
import json
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import jinja2

from ..base import files
from ..base.layout import REPORT
from ..engine.display import score_rows
from . import charts, galleries
from .charts import Chart, Dot
from .curve_titles import titled_curves
from .failures import discriminators_at_chance, failures_of
from .ranking import direction, rankings
from .runs import Run

logger = logging.getLogger(__name__)

MEDIA_BYTES = 24 << 20  # in a page
_POINTS, _LEAST_POINTS, _POINTS_IN_A_CHART = 300, 60, 6000
_EVERY_S = 60
_WARNED_FROM = 200  # updates, before which a discriminator at chance is no news
_QUICK_S = 1  # a page that takes no longer is written after every epoch


def write_page(runs: Sequence[Run], path: Path) -> None:
    own: dict[str, Any]
    if len(runs) == 1:
        result = galleries.of_result(runs[0], MEDIA_BYTES // 2)
        room = MEDIA_BYTES - sum(column.nbytes for column in (result.columns if result else ()))
        progress = galleries.across_checkpoints(runs[0], room)
        own = {"run": runs[0], "result": result, "progress": progress}
    else:
        shown = galleries.across_runs(runs, MEDIA_BYTES)
        own = {"settings": _differing(runs), "galleries": shown, "rankings": rankings(runs)}
    template = _templates().get_template("run.html" if len(runs) == 1 else "comparison.html")
    failures = [(run, failure) for run in runs for failure in failures_of(run)]
    text = template.render(
        runs=runs, curves=_curves(runs), costs=_costs(runs), failures=failures, **own
    )
    with files.replacing(path) as partial:
        partial.write_text(text, "utf-8", "replace")  # a file's name may be no valid text


class RunReport:
    """Keeps a run's page up to date. Whatever goes wrong with it, training goes on.

    It also logs one warning if a discriminator stays at chance.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._due, self._took_s = folder, time.monotonic() + _EVERY_S, 0.0
        self._warned = False

    def __call__(self, after: Literal["update", "epoch", "end"]) -> None:
        """Update the page, at most once a minute and for a hundredth of the time.

        It is also written at the end, and after every epoch while that is quick.
        """
        at_once = after == "end" or (after == "epoch" and self._took_s <= _QUICK_S)
        if at_once or time.monotonic() > self._due:
            began = time.monotonic()
            try:
                write_page([run := Run.at(self.folder)], self.folder / REPORT)
                if not self._warned and run.step >= _WARNED_FROM:
                    for failure in discriminators_at_chance(run):
                        logger.warning("%s. %s", *failure)
                        self._warned = True
            except Exception as error:
                logger.warning("Could not update %s: %s", REPORT, error)
            self._took_s = time.monotonic() - began
            self._due = time.monotonic() + max(_EVERY_S, 100 * self._took_s)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"plot": charts, "score_rows": score_rows, "direction": direction}
    templates.filters |= {"setting": _setting, "number": _number, "duration": _duration}
    templates.filters["score_names"] = lambda scores: score_rows(scores, "")[0]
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
    named = [titled_curves(run) for run in runs]
    leading, found = {f"valid {run.best_by}" for run in runs}, []
    titles = dict.fromkeys(title for own in named for title in own)
    for title in sorted(titles, key=lambda title: (title not in leading, " loss" not in title)):
        names = {n: own[title] for n, own in enumerate(named) if title in own}
        chart = charts.line_chart(title, {n: runs[n].curves[k] for n, k in names.items()}, points)
        if title.startswith("valid "):
            marked = runs[0].card.get("step") if len(runs) == 1 else None
            chart = replace(chart, score=title.removeprefix("valid "), marked_step=marked)
        logged_as = ", ".join(dict.fromkeys(name for name in names.values() if name != title))
        found.append(replace(chart, logged_as=logged_as))
    return found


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

    leading = (run.leading_score for run in runs)
    return [
        replace(charts.dot_chart(score, name, found), score=score)
        for score in filter(None, dict.fromkeys(leading))
        for cost_of, name in (("each_s", "seconds per sample"), ("steps", "sampler steps"))
        if len(found := list(dots(score, cost_of))) > 1
    ]
