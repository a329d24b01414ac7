"""Scores a run's checkpoint again. It takes no lock, and writes nothing into the run's folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..base import files, hub, reading
from ..base.errors import UserError
from ..base.evaluations import Evaluation, now
from ..base.layout import ARGUMENTS, CHECKPOINTS, RECORD, RENDERED
from ..base.links import SIG
from ..base.once import remembering
from ..base.schema import flatten, plain
from ..builders.context import TrainingSetup, fingerprint
from ..builders.layout import sequence_size
from ..builders.solvers import assemble, context_of
from ..cards.guidance import warn_if_unguidable
from ..cards.references import path_of, resolve, resolve_pinned
from ..cards.saved import SavedModel
from ..config.compose import Composed, compose, matches
from ..config.overrides import GROUPS, written
from ..config.schema import AUTO, CODEC, RunConfig
from ..config.scoring import scoring_config
from ..engine.archive import load_extras
from ..engine.history import read_history
from ..engine.solver import Scores
from ..engine.stages import in_stage
from ..engine.world import World
from ..models.weights import fill, read_weights
from . import record
from .processes import joined

logger = logging.getLogger(__name__)

_MEASURES = ("evaluate.metrics.*", "metrics.*")
# Keys that a run's record leaves out, and that its scores or their memory depend on.
_EXECUTED = (*_MEASURES, "tf32", "cache.path", "offload.frozen", "dataset.generate.*")


@dataclass(frozen=True)
class Result:
    run: Path
    name: str
    role: str  # of the model that was scored
    evaluation: Evaluation


def evaluate(reference: str, argv: Sequence[str], step: int | None) -> Result | None:
    """Score a run's best checkpoint, or that at `step`. Of several ranks, the first gets this."""
    saved = resolve(reference, step)
    folder = _run_of(saved)
    then = record.read_record(folder)
    values = _values(folder, then, saved)
    run = scoring_config(values, argv)
    # As one that resumes, it takes its model from the checkpoint, and needs no earlier start.
    cfg, name = replace(run.cfg, resume_from=str(saved.weights)), f"{run.cfg.solver} {folder.name}"
    with joined(cfg, files.outputs_dir() / "cache") as world, hub.pinning(record.commits_of(then)):
        world = world.sharing_samples(sequence_size(cfg, world.size, given=True))
        logger.info("Scoring step %d of %s.", saved.card.step, folder)
        with remembering():
            _check_teacher(cfg, then)
            with _naming_the_run(folder):
                parts = assemble(cfg, world, name, then.parents)
            world.on_main(lambda: _check_inputs(run, scoring_config(values, ()).cfg, parts, then))
        _warn_of_differences(run, parts, saved, then)
        scores = _scores(cfg, parts, saved, folder, world)
    stored: dict[str, Any] = files.finite(scores)
    evaluation = Evaluation(step=saved.card.step, overrides=tuple(argv), time=now(), scores=stored)
    role = next(iter(parts.solver.learners))
    return Result(folder, name, role, evaluation) if world.is_main else None


def keep_scores(run: Composed, folder: Path, step: int, scores: Scores) -> None:
    """Store the result of `execute_only=evaluate`, whose other settings are the run's own."""
    given = (f"{k}={v}" for k, v in run.overrides.items() if matches(k, (*_MEASURES, "allow_*")))
    Evaluation(step=step, overrides=tuple(given), time=now(), scores={**scores}).append_to(folder)


def _run_of(saved: SavedModel) -> Path:
    steps = saved.weights.parent.parent
    if steps.name in (CHECKPOINTS, RENDERED) and (steps.parent / RECORD).is_file():
        return steps.parent
    raise UserError(
        f"{saved.reference} is a model without its run's folder, whose {RECORD} names the data and "
        "the scores. Name that run, or give the solver and the data yourself:\n"
        "  dora run solver=SOLVER dset=DATA continue_from=MODEL execute_only=evaluate\n"
        "Or write samples with `stillhouse sample`, and give them to `stillhouse score`."
    )


def _values(folder: Path, then: record.Record, saved: SavedModel) -> dict[str, Any]:
    """A run's config by dotted key, with only the references that scoring `saved` needs."""
    values = record.recorded_config(then) | _executed(folder, then)
    if "critic" in values:  # no score needs it
        values["critic"] = None
    if CODEC in values and saved.card.codec:  # the model brings it
        values[CODEC] = AUTO
    if "teacher" in values and (pin := then.parents.get("teacher")):
        teacher = pin.reference if values["teacher"] == AUTO else values["teacher"]
        beside = folder.parent / teacher.removeprefix(SIG)
        moved = teacher.startswith(SIG) and not path_of(teacher).exists() and beside.exists()
        values["teacher"] = str(beside) if moved else teacher
    return values


def _executed(folder: Path, then: record.Record) -> dict[str, Any]:
    """The settings that no record holds: from the run's last command, or else from its groups."""
    commands = [[f"{key}={then.settings[key]}" for key in GROUPS if key in then.settings]]
    with suppress(UserError):
        commands.insert(0, list(map(str, reading.read_json(folder / ARGUMENTS))))
    for argv in commands:
        with suppress(UserError):  # such as for a recipe of another $STILLHOUSE_HOME
            values = flatten(plain(compose(argv).cfg))
            return {key: value for key, value in values.items() if matches(key, _EXECUTED)}
    return {}


def _check_teacher(cfg: RunConfig, then: record.Record) -> None:
    if teacher := getattr(cfg, "teacher", None):
        try:
            resolve_pinned(teacher, then.parents.get("teacher"))
        except UserError as error:
            raise UserError(
                "Scoring a student needs its teacher. If that has moved, add teacher=REF.\n"
                + str(error).partition("\n")[0]
            ) from None


@contextmanager
def _naming_the_run(folder: Path) -> Iterator[None]:
    """Explain an error about a path which the user did not give in this command."""
    try:
        yield
    except UserError as error:
        key, _, rest = str(error).partition("=")
        if key.startswith("datasource.") and rest.endswith("does not exist."):
            raise UserError(
                f"{error}\nScoring {folder.name} needs its data. Work in the folder where it was "
                f"trained, or add {key}=PATH."
            ) from None
        raise


def _check_inputs(run: Composed, own: Any, parts: TrainingSetup, then: record.Record) -> None:
    """Refuse data or a teacher that is not the run's, unless a split of other data was named."""
    cfg: Any = run.cfg
    named = (s for s in ("valid", "evaluate") if f"datasource.{s}" in run.overrides)
    if any(getattr(cfg.datasource, split) for split in named):
        data = None
    elif cfg.dataset == own.dataset:
        data = fingerprint(parts.datasets)
    else:  # a fingerprint counts the examples
        data = fingerprint(context_of(cfg).data_of(replace(cfg, dataset=own.dataset)))
    parents = {key: pin for key, pin in parts.card.parents.items() if key == "teacher"}
    changes = record.changed_inputs(then, replace(then, data=data or "", parents=parents))
    if changes:
        summary = "Since the run began, this has changed:\n  " + "\n  ".join(changes)
        if not cfg.allow_changes:
            raise UserError(
                f"{summary}\nIts scores would not compare with the run's, and examples that it "
                "trained on may count as held out. Add allow_changes=true to go on, or name other "
                "data with datasource.evaluate=PATH."
            )
        logger.warning("%s\nGoing on, as allow_changes=true.", summary)


def _warn_of_differences(
    run: Composed, parts: TrainingSetup, saved: SavedModel, then: record.Record
) -> None:
    stage, values = run.cfg.execute_only or "", flatten(plain(run.cfg))
    wanted = values.get(key := f"dataset.{stage}.num_samples")
    if key in run.overrides and (wanted or 0) > (count := len(parts.datasets[stage])):
        logger.warning("%s=%d, but the %s split has only %d examples.", key, wanted, stage, count)
    if (key := "sampler.guidance") in run.overrides and values[key] is not None:
        warn_if_unguidable(saved.card, "this model", key, values[key])
    for name, value in then.model.get("sampler", {}).items():
        if (edited := saved.card.sampler.get(name, value)) != value:
            logger.warning(
                "The card has the sampler's %s=%s, and the run %s. Only overrides change a score.",
                *(name, written(edited), written(value)),
            )


def _scores(
    cfg: RunConfig, parts: TrainingSetup, saved: SavedModel, folder: Path, world: World
) -> Scores:
    role, learner = next(iter(parts.solver.learners.items()))
    fill(learner.module, read_weights(saved.weights), saved.weights)
    learner.module.eval()
    whole = load_extras(folder, role, learner)
    with in_stage(name := cfg.execute_only or "", cfg.seed, world, learner.autocast) as stage:
        scores = dict(stage.scored(lambda: parts.solver.evaluate(stage)))
    if not scores:
        remedy = " Add score.features=pixels or score.features=dinov2." * hasattr(cfg, "score")
        raise UserError(f"This run's settings and data give no score.{remedy}")
    earlier = next((entry[name] for entry in reversed(read_history(folder)) if name in entry), {})
    if not whole and (lacking := sorted(earlier.keys() - scores.keys() - {"duration"})):
        logger.warning("The training state is gone, and with it: %s.", ", ".join(lacking))
    return scores
