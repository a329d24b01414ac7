"""The table of MeanFlow, sCM and rCM in docs/results.md: means over three seeds of sampling.

Overrides on the command line, such as "solver=scm dset=moving_digits", replace its runs.
"""

import contextlib
import sys
from statistics import mean

from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.main import Main
from stillhouse.launch.run import launch

RUNS = [
    *("solver=scm", "solver=rcm", "solver=meanflow", "solver=meanflow meanflow.direction=model"),
    "solver=meanflow teacher=null continue_from={teacher} meanflow.direction=sample "
    "meanflow.weighting=anyflow meanflow.times=uniform meanflow.instant=0.5 meanflow.to_data=0.25",
    "solver=meanflow recipe=meanflow_digits_scratch",
]
SEEDS = (1, 2, 3)  # 0 trains, and chooses the checkpoint


def main():
    teacher = f"//sig/{Main().get_xp(['solver=flow']).sig}"  # which the first run trains
    for overrides in sys.argv[1:] or [run.format(teacher=teacher) for run in RUNS]:
        with contextlib.redirect_stdout(sys.stderr):
            launch(Main(), argv := overrides.split())
            run = str(Main().get_xp(argv).folder)
            rows = [evaluate(run, [f"seed={seed}"], None).evaluation.scores for seed in SEEDS]
        names = (name for name in rows[0] if "/" not in name)
        cells = (f"{name} {mean(row[name] for row in rows):.3f}" for name in names)
        print(f"| `{overrides}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
