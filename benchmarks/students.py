"""Trains runs, and scores each on three sampling seeds that did not choose its checkpoint.

python -m benchmarks.students "solver=scm dset=moving_digits" ...

Finished runs are reused. The tables of few-step methods in docs/results.md rest on this.
"""

import contextlib
import sys
from statistics import mean

from stillhouse.config.compose import compose
from stillhouse.engine.history import read_history
from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.main import Main
from stillhouse.launch.run import launch

SEEDS = (101, 102, 103)  # no run trains with these


def trained(overrides):
    """Train a run and its parents, unless they have finished, and return its folder."""
    with contextlib.redirect_stdout(sys.stderr):
        launch(Main(), overrides.split())
    return Main().get_xp(overrides.split()).folder


def scores(overrides, *options):
    """A run's own scores, as means over `SEEDS`, and the minutes that its updates took."""
    run = trained(overrides)
    if hasattr(compose(overrides.split()).cfg, "compare"):  # its teacher is scored apart
        options = (*options, "compare.teacher_steps=1")
    with contextlib.redirect_stdout(sys.stderr):
        rows = [evaluate(str(run), [f"seed={s}", *options], None).evaluation.scores for s in SEEDS]
    names = (name for name in rows[0] if not name.startswith(("teacher/", "duration")))
    means = {name: mean(row[name] for row in rows) for name in names}
    seconds = sum(entry["train"]["duration"] for entry in read_history(run) if "train" in entry)
    return means | {"minutes": seconds / 60}


def report(overrides, *options):
    cells = (f"{name} {value:.4g}" for name, value in scores(overrides, *options).items())
    print(f"== {overrides}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    for given in sys.argv[1:]:
        report(given)
