"""Short runs of the example's plug-ins."""

BRIEF = [
    *("dset=rings", "device=cpu", "optim.updates_per_epoch=5", "logging.every=1"),
    *("dataset.batch_size=16", *(f"dataset.{s}.num_samples=16" for s in ("valid", "evaluate"))),
]


def reflow(teacher, *more):
    return ["solver=reflow", *BRIEF, f"teacher={teacher}", "reflow.teacher_steps=2", *more]
