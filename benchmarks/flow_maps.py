"""The table of MeanFlow, sCM and rCM in docs/results.md: means over three seeds of sampling.

Overrides on the command line, such as "solver=scm dset=moving_digits", replace its runs.
"""

import contextlib
import sys
from statistics import mean

from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.main import Main
from stillhouse.launch.run import launch

RUNS = ["solver=meanflow", "solver=scm", "solver=rcm"]
RUNS += ["solver=meanflow recipe=meanflow_digits_scratch"]
SEEDS = (1, 2, 3)  # 0 trains, and chooses the checkpoint


def main():
    for overrides in sys.argv[1:] or RUNS:
        with contextlib.redirect_stdout(sys.stderr):
            launch(Main(), argv := overrides.split())
            run = str(Main().get_xp(argv).folder)
            rows = [evaluate(run, [f"seed={seed}"], None).evaluation.scores for seed in SEEDS]
        names = (name for name in rows[0] if "/" not in name)
        cells = (f"{name} {mean(row[name] for row in rows):.3f}" for name in names)
        print(f"| `{overrides}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
