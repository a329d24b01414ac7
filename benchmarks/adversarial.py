"""Trains the adversarial students of docs/results.md, and scores each on three sampling seeds.

python -m benchmarks.adversarial [NAME ...]

Finished runs are reused. Seconds are CPU time, with any parent and the run's own scoring.
"""

import sys
import time
from statistics import mean

from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.main import Main
from stillhouse.launch.run import launch

SEEDS = (1, 2, 3)
SCORES = ("fd", "precision", "recall", "accuracy", "nearest")
WEAK_TEACHER = "solver=flow optim.epochs=1 optim.updates_per_epoch=300"
GUIDED = "solver=dmd dmd.steps=[1000,500] dmd.guidance=1.5 optim.epochs=2"
RUNS = {
    "weak_gan": "recipe=dmd_digits_gan teacher={weak}",
    "weak_control": "recipe=dmd_digits_gan teacher={weak} dmd.gan.weight=0",
    "ladd": "solver=ladd",
    "dmd": "solver=dmd",
    "best": "recipe=dmd_digits_best",
    "f_distill": "solver=dmd dmd.divergence=jensen_shannon",
    "guided": GUIDED,
    "decoupled": f"{GUIDED} dmd.decoupled=true",
}


def trained(overrides):
    launch(Main(), overrides.split())
    return Main().get_xp(overrides.split()).folder


def report(name):
    overrides = RUNS[name]
    if "{weak}" in overrides:
        overrides = overrides.format(weak=f"//sig/{trained(WEAK_TEACHER).name}")
    began = time.process_time()
    run = trained(overrides)
    seconds = time.process_time() - began
    rows = [evaluate(str(run), [f"seed={seed}"], None).evaluation.scores for seed in SEEDS]
    print(f"== {name}: {overrides} ({run.name}), {seconds:.0f} s")
    for prefix in ("", "teacher/"):
        means = (f"{key} {mean(row[prefix + key] for row in rows):.3f}" for key in SCORES)
        each = ", ".join(f"{row[prefix + 'fd']:.3f}" for row in rows)
        print(f"== {prefix[:-1] or 'student'}: {', '.join(means)}; each fd {each}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or RUNS:
        report(name)
