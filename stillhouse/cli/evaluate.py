"""`stillhouse evaluate`: scores a run's checkpoint, prints the scores and stores them."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from ..base.errors import UserError
from ..base.layout import DONE, REPORT, SCORES
from ..engine.display import logging_to, score_table
from ..launch.evaluation import evaluate
from ..reports.pages import RunReport


def print_evaluation(ref: str, overrides: Sequence[str], step: int | None, as_json: bool) -> None:
    with redirect_stdout(sys.stderr):  # where a library prints
        result = evaluate(ref, overrides, step)
    if result is None:
        return
    run, evaluation = result.run, result.evaluation
    table = f"{result.name}, step {evaluation.step}\n{score_table(evaluation.scores, result.role)}"
    try:
        with logging_to(None):
            evaluation.append_to(run)
            if (run / DONE).exists() and (run / REPORT).exists():  # a live run writes its own
                RunReport(run)("end")
    except OSError as error:
        raise UserError(f"The scores are not stored in {run / SCORES}: {error.strerror}.") from None
    finally:
        print(evaluation.as_json() if as_json else table, flush=True)
    if not as_json:
        print(f"Stored in {run / SCORES}")
