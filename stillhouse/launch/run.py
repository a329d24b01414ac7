"""One `dora run`: lock the folder, check everything, train the parents, then the run itself."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from dora import XP

from ..base import hub
from ..base.errors import UserError
from ..base.layout import DONE, saved_steps, step_folder
from ..base.links import SIG
from ..base.once import remembering
from ..builders.context import STARTS, BuildContext, Pins, TrainingSetup
from ..builders.experiment import get_timetable, get_trackers
from ..builders.layout import fitted
from ..builders.solvers import assemble
from ..config.compose import Composed, compose
from ..config.schema import AUTO, RunConfig
from ..config.unused_keys import unused_keys
from ..engine.display import logging_to
from ..engine.experiment import Experiment
from ..engine.interrupts import Interrupts, Stopped
from ..engine.world import World
from ..models.lora_files import lora_path
from ..reports.pages import RunReport
from . import cluster, record
from .evaluation import keep_scores
from .extend import find_source
from .lock import RunLock
from .parents import check_size, parents_of
from .processes import joined, setting_in_words
from .reconcile import check_finished, earlier_record, reconcile, resolved
from .setting_checks import check_model_overrides, warn_of_small_settings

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
            if then := self.world.on_main(lambda: earlier_record(run.cfg, xp.folder)):
                run, earlier = record.as_begun(run, then), record.commits_of(then)
            with remembering(), hub.pinning(earlier) as commits:
                parts = self._assemble(run, world, name, xp.folder, commits, then)
                card = self.world.on_main(lambda: reconcile(run, parts, xp.folder, commits))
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
        if own and (cfg.resume_from or cfg.measures_with or _start_is_gone(cfg, starts)):
            kept: dict[str, Any] = dict.fromkeys(cfg.measures_with, AUTO)
            cfg = replace(cfg, resume_from=own, **kept)  # it no longer needs what it began from
            parents = {key: parent for key, parent in parents.items() if key not in starts | kept}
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
        warn_of_small_settings(run, parts)
        if not xps:
            check_model_overrides(run, parts, then.config if then else {})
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


def _downloaded(cfg: RunConfig, pins: Pins, commits: dict[str, str]) -> dict[str, str]:
    """Find the config's models on rank 0 first, so that all ranks get one download and commit."""
    BuildContext(cfg, World(), "", pins)
    return commits


def _own_checkpoint(folder: Path) -> str | None:
    """The run's latest checkpoint whose card says what the model is."""
    checkpoints = (str(step_folder(folder, step)) for step in reversed(saved_steps(folder)))
    return next((checkpoint for checkpoint in checkpoints if resolved(checkpoint)), None)


def _start_is_gone(cfg: RunConfig, autos: dict[str, str]) -> bool:
    if file := getattr(getattr(cfg, "lora", None), "init", None):
        try:
            lora_path(file)
        except UserError:
            return True
    starts = (autos.get(key, getattr(cfg, key, None)) for key in STARTS)
    return any(reference and reference != AUTO and not resolved(reference) for reference in starts)
