"""The tables of few-step students in docs/results.md, as means over three seeds of sampling.

python -m benchmarks.students [TABLE or "OVERRIDES" ...]

Finished runs are reused. Minutes are those of a run's updates, without its parents or its scoring.
"""

import contextlib
import sys
from statistics import mean

from stillhouse.engine.history import read_history
from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.main import Main
from stillhouse.launch.record import read_record
from stillhouse.launch.run import launch

SEEDS = (1, 2, 3)  # 0 trains, and chooses the checkpoint
SHORT = "optim.epochs=1 optim.updates_per_epoch=300"
TEACHERS = {
    "{teacher}": "solver=flow",
    "{poor}": f"solver=flow {SHORT}",
    "{poor_fashion}": f"solver=flow dset=fashion_mnist {SHORT} dataset.valid.num_samples=500 "
    "dataset.evaluate.num_samples=2000",
}
GUIDED = "solver=dmd dmd.steps=[1000,500] dmd.guidance=1.5 optim.epochs=2"
QUICK = "compare.teacher_steps=1"  # a teacher has a row of its own, and is slow to score again
TABLES = {
    "digits": [
        *("solver=flow", "recipe=dmd_digits_best", "solver=ladd", "solver=scm", "solver=rcm"),
        *("solver=meanflow", "solver=meanflow meanflow.direction=model"),
        "solver=meanflow teacher=null continue_from={teacher} meanflow.direction=sample "
        "meanflow.weighting=anyflow meanflow.times=uniform meanflow.instant=0.5 "
        "meanflow.to_data=0.25",
        *("recipe=meanflow_digits_scratch", GUIDED, f"{GUIDED} dmd.decoupled=true"),
    ],
    "poor_teacher": [
        TEACHERS["{poor}"],
        "recipe=dmd_digits_gan teacher={poor}",
        "recipe=dmd_digits_gan teacher={poor} dmd.gan.weight=0",
    ],
    "fashion_mnist": [
        "solver=flow dset=fashion_mnist",
        f"recipe=dmd_fashion_mnist_best {QUICK}",
        TEACHERS["{poor_fashion}"],
        f"recipe=dmd_fashion_mnist_gan teacher={{poor_fashion}} {QUICK}",
        f"recipe=dmd_fashion_mnist_gan teacher={{poor_fashion}} dmd.gan.weight=0 {QUICK}",
    ],
    "moving_digits": [
        *(
            f"solver={name} dset=moving_digits {QUICK}"
            for name in ("ladd", "scm", "rcm", "meanflow")
        ),
        *(f"recipe=dmd_moving_digits_{name} {QUICK}" for name in ("f_distill", "decoupled")),
    ],
    "causal_forcing": [
        *(f"recipe={name}_moving_digits" for name in ("teacher_forcing", "causal_ode")),
        f"recipe=causal_forcing_moving_digits {QUICK}",
    ],
}


def trained(overrides, *others):
    """Train a run and its parents, unless they have finished, and return its folder."""
    for name, teacher in TEACHERS.items():
        if name in overrides:
            overrides = overrides.replace(name, f"//sig/{trained(teacher).name}")
    argv = [*overrides.split(), *others]
    with contextlib.redirect_stdout(sys.stderr):
        launch(Main(), argv)
    return Main().get_xp(argv).folder


def report(overrides):
    run, options = trained(overrides), []
    if (config := read_record(run).config).get("teacher") and "compare.against" in config:
        options.append(QUICK)
    if "dataset.evaluate.num_samples" in overrides:
        options.append("dataset.evaluate.num_samples=null")
    with contextlib.redirect_stdout(sys.stderr):
        rows = [evaluate(str(run), [f"seed={s}", *options], None).evaluation.scores for s in SEEDS]
    names = (name for name in rows[0] if not name.startswith("teacher/"))
    cells = (f"{name} {mean(row[name] for row in rows):.4g}" for name in names)
    seconds = sum(entry["train"]["duration"] for entry in read_history(run) if "train" in entry)
    print(f"== {overrides}: {', '.join(cells)}, minutes {seconds / 60:.1f}", flush=True)


if __name__ == "__main__":
    for given in sys.argv[1:] or TABLES:
        for each in TABLES.get(given, [given]):
            report(each)
