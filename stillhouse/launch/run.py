"""One `dora run`: lock the folder, check everything, train the parents, then the run itself."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from dora import XP

from ..base import hub
from ..base.errors import UserError
from ..base.layout import DONE, saved_steps, step_folder
from ..base.links import PRETRAINED, SIG
from ..base.once import remembering
from ..base.schema import flatten, plain
from ..builders.context import STARTS, BuildContext, Pins, TrainingSetup, fingerprint
from ..builders.experiment import get_timetable, get_trackers
from ..builders.layout import fitted
from ..builders.solvers import assemble, context_of
from ..cards.card import ModelCard, Parent
from ..cards.dependency_copies import with_copies
from ..cards.references import resolve_pinned
from ..cards.saved import SavedModel
from ..config.compose import EXECUTION_KEYS, Composed, compose, matches, pretrained_recipe
from ..config.overrides import written
from ..config.schema import AUTO, CODEC, RunConfig
from ..config.solvers import plugins_of
from ..config.unused_keys import unused_keys
from ..data.batch import Dataset
from ..engine.display import logging_to
from ..engine.experiment import Experiment
from ..engine.interrupts import Interrupts, Stopped
from ..engine.world import World
from ..models.lora_files import lora_path
from ..reports.pages import RunReport
from . import cluster, record
from .evaluation import keep_scores
from .extend import copy_state, find_source
from .lock import RunLock
from .parents import check_size, parents_of
from .processes import joined, setting_in_words

logger = logging.getLogger(__name__)


class Registry(Protocol):
    """Dora's side: where each config's run lives."""

    def xp_of(self, run: Composed) -> XP: ...

    def init_xp(self, xp: XP) -> XP: ...


def launch(registry: Registry, argv: Sequence[str]) -> None:
    run = compose(argv)
    xp = registry.xp_of(run)
    with xp.enter(), joined(run.cfg, xp.folder) as world:
        interrupts = Interrupts(world, world.on_main(cluster.time_left_s))
        with interrupts.listening() as handlers:
            interrupts.leave_alone = partial(cluster.leave_alone, handlers, world)
            try:
                Job(registry, world, interrupts).train(run)
            except Stopped as stop:
                cluster.leave(stop, handlers, world)


@dataclass
class Job:
    registry: Registry
    world: World
    interrupts: Interrupts

    def train(self, run: Composed, wait: bool = False) -> None:
        """Train a run. If another job holds it, `wait` for that, or else refuse."""
        xp = self.registry.xp_of(run)
        name = f"{run.cfg.solver} {xp.sig}"
        with self._holding(xp, wait):
            logger.info("Run %s in %s", name, xp.folder)
            run = fitted(run, self.world.size)
            world = self.world.sharing_samples(run.cfg.parallel.sequence)
            for key, switch in unused_keys(run).items():
                logger.warning("%s has no effect while %s.", key, switch)
            started = self.world.on_main(lambda: bool(saved_steps(xp.folder)))
            if run.cfg.execute_only and not (started or run.cfg.continue_from):
                raise UserError(
                    f"execute_only={run.cfg.execute_only} needs trained weights, and this config "
                    "has no checkpoint. Give the overrides it was trained with, or continue_from."
                )
            trackers = get_trackers(run.cfg, xp.folder)
            earlier: dict[str, str] = {}
            if then := self.world.on_main(lambda: _earlier_record(run.cfg, xp.folder)):
                run, earlier = record.as_begun(run, then), record.commits_of(then)
            with remembering(), hub.pinning(earlier) as commits:
                parts = self._assemble(run, world, name, xp.folder, commits, then)
                card = self.world.on_main(lambda: _reconcile(run, parts, xp.folder, commits))
            logger.info("%s", setting_in_words(run.cfg, world))
            for model, commit in commits.items():
                logger.info("%s is pinned to its commit %s.", model, commit)
            timetable = get_timetable(run.cfg, name)
            with xp.enter(stack=True):
                experiment = Experiment(
                    parts.solver,
                    parts.data,
                    card,
                    timetable,
                    world,
                    self.interrupts,
                    trackers,
                    RunReport(xp.folder),
                )
            with hub.pinning(commits):  # for the models that load on first use
                if run.cfg.execute_only:
                    step, scores = experiment.run_only(run.cfg.execute_only, restore=started)
                    if scores and run.cfg.execute_only == "evaluate" and self.world.is_main:
                        keep_scores(run, xp.folder, step, scores)
                        if started:
                            experiment.report("end")
                else:
                    experiment.run()

    def _assemble(
        self,
        run: Composed,
        world: World,
        name: str,
        folder: Path,
        commits: dict[str, str],
        then: record.Record | None,
    ) -> TrainingSetup:
        cfg, parents = run.cfg, parents_of(run)
        own = self.world.on_main(lambda: _own_checkpoint(folder))
        pins = record.read_record(folder).parents if own else None
        xps = {key: self.registry.xp_of(parent) for key, parent in parents.items()}
        starts = {key: SIG + xp.sig for key, xp in xps.items() if key in STARTS}
        if own and cfg.measures_data:  # its card has the codec too, and what was measured with it
            brought: dict[str, Any] = {CODEC: AUTO}
            cfg = replace(cfg, **brought)
            parents.pop(CODEC, None)
        if own and (cfg.resume_from or cfg.measures_data or _start_is_gone(cfg, starts)):
            cfg = replace(cfg, resume_from=own)  # it no longer needs what it began from
            parents = {key: parent for key, parent in parents.items() if key not in starts}
        elif cfg.resume_from:
            find_source(cfg)
        for key, parent in parents.items():
            if not self.world.on_main((xps[key].folder / DONE).exists):
                _check_layout(key, parent, world.size)
        commits |= self.world.on_main(partial(_downloaded, cfg, pins, commits))
        for key, parent in parents.items():
            check_size(key, parent)
            xp = xps[key]
            if not self.world.on_main((xp.folder / DONE).exists):
                assemble(cfg, world, name)  # any mistake shows now, not after the parent
                logger.info("%s=auto is the run %s, which comes first.", key, xp.sig)
                self.train(parent, wait=True)
            else:
                logger.info("%s=auto is the finished run %s.", key, xp.sig)
                self.world.on_main(lambda: check_finished(parent, xp.folder))  # noqa: B023
            found: dict[str, Any] = {key: SIG + xp.sig}
            cfg = replace(cfg, **found)
        parts = assemble(cfg, world, name, pins)
        _warn_of_small_settings(run, parts)
        if not xps:
            _check_model_overrides(run, parts, then.config if then else {})
        return parts

    @contextmanager
    def _holding(self, xp: XP, wait: bool) -> Iterator[None]:
        lock, said = RunLock(xp.folder), False
        while not self.world.on_main(lock.try_acquire):
            if not wait:
                raise lock.refusal()
            if not said:
                logger.info("Waiting for %s, which is training %s.", lock.holder(), xp.sig)
            said = True
            self.interrupts.check()
            time.sleep(1)
        with ExitStack() as stack:
            stack.callback(lock.release)
            stack.enter_context(logging_to(xp.folder / f"solver.log.{self.world.rank}"))
            if self.world.is_main:
                self.registry.init_xp(xp)
            yield


def _check_layout(key: str, parent: Composed, ranks: int) -> None:
    try:
        fitted(parent, ranks)
    except UserError as error:
        raise UserError(
            f"{key}=auto cannot train on these ranks. Run solver={parent.cfg.solver} first, and "
            f"set {key} to that run. In it:\n{error}"
        ) from None


def _earlier_record(cfg: RunConfig, folder: Path) -> record.Record | None:
    """What this run began with, or else the run that it extends."""
    if not saved_steps(folder):
        if not cfg.resume_from:
            return None
        folder = find_source(cfg).run
    return record.read_record(folder)


def _downloaded(cfg: RunConfig, pins: Pins, commits: dict[str, str]) -> dict[str, str]:
    """Find the config's models on rank 0 first, so that all ranks get one download and commit."""
    BuildContext(cfg, World(), "", pins)
    return commits


def _resolved(reference: str, pin: Parent | None = None) -> SavedModel | None:
    try:
        return resolve_pinned(reference, pin)
    except UserError:
        return None


def _own_checkpoint(folder: Path) -> str | None:
    """The run's latest checkpoint whose card says what the model is."""
    checkpoints = (str(step_folder(folder, step)) for step in reversed(saved_steps(folder)))
    return next((checkpoint for checkpoint in checkpoints if _resolved(checkpoint)), None)


def _start_is_gone(cfg: RunConfig, autos: dict[str, str]) -> bool:
    if file := getattr(getattr(cfg, "lora", None), "init", None):
        try:
            lora_path(file)
        except UserError:
            return True
    starts = (autos.get(key, getattr(cfg, key, None)) for key in STARTS)
    return any(reference and reference != AUTO and not _resolved(reference) for reference in starts)


def _record(
    run: Composed, datasets: Mapping[str, Dataset], parents: dict[str, Parent], family: str
) -> record.Record:
    code = (record.code_fingerprint(*plugins_of(run.cfg, family).values()),)
    return record.Record(
        config=run.experiment_keys,
        data=fingerprint(datasets) or "",
        parents=parents,
        code=code,
        settings={k: v for k, v in run.delta.items() if not matches(k, EXECUTION_KEYS)},
    )


def _compare(run: Composed, now: record.Record, folder: Path) -> record.Record:
    then = record.with_later_keys(record.read_record(folder), now)
    changes = record.changed_keys(then.config, now.config) + record.changed_inputs(then, now)
    record.refuse(changes, folder, run.cfg.allow_changes)
    record.warn_if_code_changed(folder, then, now)
    return then


def check_finished(run: Composed, folder: Path) -> None:
    """Check that a finished run is still what its config means, before it is reused."""
    run = record.as_begun(run, then := record.read_record(folder))
    with hub.pinning(record.commits_of(then)):
        parents = {
            key: saved.pin()
            for key, pin in then.parents.items()
            if "." not in key and (saved := _resolved(pin.reference, pin))
        }
    data, family = context_of(run.cfg).data_of(run.cfg), then.model.get("model_family", "")
    _compare(run, _record(run, data, parents, family), folder)


def _reconcile(
    run: Composed, parts: TrainingSetup, folder: Path, commits: dict[str, str]
) -> ModelCard:
    """Check the run against what it began with, or against the run that it extends."""
    card = parts.card if run.cfg.execute_only else with_copies(parts.card, parts.needs, folder)
    now = _record(run, parts.datasets, card.parents, card.model_family)
    now = replace(now, model=card.stored_in(folder), best_by=parts.solver.best_by, commits=commits)
    if saved_steps(folder):
        then = _compare(run, now, folder)
        same = then.config == now.config and not record.changed_inputs(then, now)
        finished = same and (folder / DONE).exists()
        if not (finished or run.cfg.execute_only):
            record.following(then, now).write(folder)
    elif run.cfg.resume_from:
        source = find_source(run.cfg)
        then = record.with_later_keys(record.read_record(source.run), now)
        # With another sampler, the best checkpoint so far would keep a score that is not its own.
        samplers = ({"the sampler": each.model["sampler"]} for each in (then, now))
        changes = record.changed_inputs(then, now) + record.changed_keys(*samplers)
        record.refuse(changes, source.run, run.cfg.allow_changes)
        record.warn_if_code_changed(source.run, then, now)
        differences = "; ".join(record.changed_keys(then.config, now.config))
        logger.info("Extending %s from step %d. %s", source.run.name, source.step, differences)
        record.following(then, now).write(folder)
        copy_state(source, folder, card)
    else:
        now.write(folder)
    return card


def _warn_of_small_settings(run: Composed, parts: TrainingSetup) -> None:
    """Warn if a model that descends from a release gets the settings of a small fresh one."""
    chosen = "recipe" in run.overrides or "recipe" in run.delta
    parents = parts.card.parents.items()
    released = any(PRETRAINED in parent.reference for key, parent in parents if CODEC not in key)
    name = pretrained_recipe(run.cfg.solver, run.delta["dset"])
    if not released or chosen or name in (None, run.recipe):
        return
    try:
        overrides = (f"{key}={text}" for key, text in run.overrides.items())
        ours, theirs = run.experiment_keys, compose([*overrides, f"recipe={name}"]).experiment_keys
    except UserError as error:
        changes = [f"It does not go with these overrides: {error}"]
    else:
        keys = (key for key, value in theirs.items() if ours.get(key) != value)
        changes = [f"{k}={written(theirs[k])} (now {written(ours.get(k))})" for k in keys]
    if changes:
        logger.warning(
            "This model comes from a pretrained one, and these settings are for a small fresh one. "
            "Did you mean recipe=%s? Add that, or recipe=none to keep them. The recipe:\n  %s",
            *(name, "\n  ".join(changes)),
        )


def _check_model_overrides(run: Composed, parts: TrainingSetup, began: Mapping[str, Any]) -> None:
    """Refuse an override of the architecture, if a reference brings its own.

    A run may repeat what it `began` with, or what the run that it extends did.
    """
    if all(getattr(run.cfg, key) is None for key in run.cfg.REFERENCES if key != CODEC):
        return
    actual = run.cfg.fixed_by(parts.card.model_family, parts.card.model_config)
    for key, wanted in flatten(plain(run.cfg)).items():
        of_model = key.startswith("model.") and key != "model.pretrained"
        asked = key in run.overrides and (of_model or key in actual)
        asked = asked or ("model" in run.overrides and of_model and key in actual)
        if asked and wanted not in (None, actual.get(key), began.get(key)):
            raise UserError(
                f"{key}={wanted} would be ignored: this run takes that from the model it starts "
                f"from, which has {key.rpartition('.')[2]}={actual.get(key)}. Leave it out."
            )
