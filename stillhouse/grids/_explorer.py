"""The explorer of every grid: it submits in stages, and tabulates each solver's own scores."""

import json
import logging
import statistics
from collections.abc import Callable
from typing import Any

import treetable as tt
from dora import XP, Explorer, Launcher
from dora.explore import Herd

from ..base.errors import UserError
from ..base.layout import DONE
from ..config.compose import compose
from ..engine.display import logging_to
from ..engine.history import History, step_of
from ..launch.reconcile import check_finished
from ..launch.stages import add_parents

logger = logging.getLogger(__name__)


class Grid(Explorer):  # type: ignore[misc]
    """A grid for which each `dora grid` call submits only the runs whose parents have finished.

    So no job idles.
    """

    staged = True
    clearing = False  # Dora is about to delete every run of the grid, parents too

    def __init__(self, explore: Callable[[Launcher], None]) -> None:
        self._define = explore
        self._herd = Herd()
        self._columns: dict[str, dict[str, None]] = {}

    @classmethod
    def at_once(cls, explore: Callable[[Launcher], None]) -> "Grid":
        """A grid that submits all runs at once, for small parents.

        The first run trains the parent while the rest wait.
        """
        grid = cls(explore)
        grid.staged = False
        return grid

    def explore(self, launcher: Launcher) -> None:
        self._herd = launcher._herd
        self._define(launcher)

    def __call__(self, launcher: Launcher) -> None:
        self.explore(launcher)
        herd, listed = self._herd, set(self._herd.sheeps)
        needs = add_parents(launcher)
        done = {sig for sig, sheep in herd.sheeps.items() if (sheep.xp.folder / DONE).exists()}
        done = set() if self.clearing else done
        if self.staged:
            held = {sig for sig in herd.sheeps if not needs[sig] <= done} - done
        else:
            held = herd.sheeps.keys() - listed
        # One that finished outside SLURM has no job to show it, and would be submitted again.
        unsent = held | {sig for sig in done if herd.sheeps[sig].job is None}
        herd.job_arrays[:] = [[s for s in array if s not in unsent] for array in herd.job_arrays]
        with logging_to(None):
            if self.staged and held:
                logger.info("%d runs wait for a parent. Call again once it is done.", len(held))
            for xp in (herd.sheeps[sig].xp for sig in sorted(done)):
                try:
                    check_finished(compose(xp.argv), xp.folder)
                except UserError as error:  # only a warning, or `--clear` could never mend it
                    logger.warning("%s", error)

    def get_grid_metrics(self) -> list[Any]:
        return [
            tt.group(group, [tt.leaf(name, align=">") for name in names])
            for group, names in self._columns.items()
        ]

    def process_sheep(self, sheep: Any, history: History) -> dict[str, dict[str, str]]:
        """A run's table cells: its reported scores if finished, else its latest validation's."""
        cells = {}
        if history:
            stage = "evaluate" if "evaluate" in history[-1] else "valid"
            cells["train"] = {"step": str(step_of(history[-1]))}
            cells[stage] = {k: f"{v:.3f}" for k, v in _own(history[-1][stage]).items()}
        siblings = [
            s.xp for s in self._herd.sheeps.values() if _but_seed(s.xp) == _but_seed(sheep.xp)
        ]
        if siblings[0].sig == sheep.xp.sig and (summary := _over_seeds(siblings)):
            cells["over seeds"] = summary
        for group, values in cells.items():
            self._columns.setdefault(group, {}).update(dict.fromkeys(values))
        return cells


def _own(scores: dict[str, Any]) -> dict[str, float]:
    """A run's own scores, without the baselines'."""
    return {k: v for k, v in scores.items() if "/" not in k and k != "duration" and v is not None}


def _minutes(history: History) -> float:
    """The time of a run's updates, without its scoring."""
    return float(sum(entry.get("train", {}).get("duration", 0) for entry in history)) / 60


def _but_seed(xp: XP) -> str:
    return json.dumps(sorted(item for item in xp.delta if item[0] != "seed"))


def _over_seeds(xps: list[XP]) -> dict[str, str]:
    """Mean and sample deviation of the finished runs' scores."""
    if len(xps) < 2:
        return {}
    for xp in xps:
        xp.link.load()
    finals = [
        _own(entry["evaluate"]) | {"train minutes": _minutes(xp.link.history)}
        for xp in xps
        for entry in xp.link.history
        if "evaluate" in entry
    ]
    summary = {}
    for key in finals[0] if finals else ():
        if len(values := [scores[key] for scores in finals if key in scores]) > 1:
            summary[key] = f"{statistics.mean(values):.3f}±{statistics.stdev(values):.3f}"
    return {"n": str(len(finals)), **summary} if summary else {}
