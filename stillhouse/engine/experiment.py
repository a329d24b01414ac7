"""The one training loop: its stages and history, for every solver."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Literal

import flashy

from ..base import files
from ..base.errors import UserError
from ..base.layout import DONE, PROFILER, REPORT, SAMPLES, step_folder
from ..base.rng import Rng
from .archive import Archive, load_extras
from .display import Progress, score_table
from .history import entry_at, read_history
from .interrupts import Interrupts, Stopped
from .learner import MAX_SKIPPED
from .meter import Meter
from .solver import Card, Preparing, Scores, Solver, Stage
from .speed import Profiler, Speedometer
from .stages import in_stage, seed_torch
from .stream import Stream
from .timetable import Timetable
from .trackers import Tracker
from .world import World

logger = logging.getLogger(__name__)


class Experiment(flashy.BaseSolver):  # type: ignore[misc]
    """The training loop. An epoch saves before it validates, so a failed stage loses no training.

    Flashy's own `commit` and `restore` lose work in several ways, and are both replaced.
    """

    def __init__(
        self,
        solver: Solver,
        data: Stream,
        card: Card,
        timetable: Timetable,
        world: World,
        interrupts: Interrupts,
        trackers: Sequence[Tracker],
        report: Callable[[Literal["update", "epoch", "end"]], None],
    ) -> None:
        super().__init__()
        self.solver, self.data, self.timetable = solver, data, timetable
        self.world, self.interrupts = world, interrupts
        self.trackers = trackers if world.is_main else ()
        self.report = report if world.is_main else lambda after: None
        self.role, self.trained_model = next(iter(solver.learners.items()))
        self.meter, self.step = Meter(), 0
        self.archive = Archive(
            self.folder, solver, data, self.meter, self.history, card, timetable, world, interrupts
        )

    def run(self) -> None:
        self.restore()
        if self.archive.scored_step < self.timetable.total_updates:
            if isinstance(self.solver, Preparing):
                with self._stage("prepare") as stage:
                    self.solver.prepare(stage)
            with self._running():
                if self.timetable.score_start and not self.step:
                    self._score_start()
                while self.archive.scored_step < self.timetable.total_updates:
                    self._run_epoch()
        else:
            logger.info("This run has already finished; `dora run --clear` trains it afresh.")
        if self.world.is_main:
            (self.folder / DONE).touch()
            self.report("end")
            last = self.history[-1]
            self._print_result(
                self.archive.best(self.history), last["evaluate"], last["generate"]["samples"]
            )
            self._warn_if_worse()

    def _warn_if_worse(self) -> None:
        name, steps = self.solver.best_by or "", (0, self.archive.best(self.history))
        start, best = (entry_at(self.history, s).get("valid", {}).get(name) for s in steps)
        if start is not None and (best is None or best >= start):
            logger.warning(
                "No checkpoint has a better %s than the %.4g of the starting weights. Lower "
                "optim.lr, or validate more often.",
                *(name, start),
            )

    def run_only(self, stage: str, restore: bool) -> tuple[int, dict[str, Any]]:
        """Run one stage, on the best checkpoint or else the weights as built, and save nothing.

        Returns the weights' step, and the stage's scores.
        """
        step = 0
        if restore:
            step = self.archive.best(read_history(self.folder))
            self.archive.load_weights(step)
            load_extras(self.folder, self.role, self.trained_model)
        results = self._generate(step) if stage == "generate" else self._evaluate(stage)
        if self.world.is_main:
            samples = results.pop("samples", None)
            if samples:
                self.report("end")
            self._print_result(step, results, samples)
        return step, results

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.world.is_main:
                (self.folder / DONE).unlink(missing_ok=True)
            for tracker in self.trackers:
                tracker.open(self.step)
                stack.callback(tracker.close)
            stack.callback(self.data.close)
            self.profiler = stack.enter_context(closing(self._profiler()))
            self.progress = stack.enter_context(
                Progress(
                    self.timetable.name, self.step, self.timetable.total_updates, self.world.is_main
                )
            )
            stack.callback(self.archive.finish_saving)
            try:
                yield
            except Stopped:
                self.save()
                self.archive.finish_saving()
                self.report("epoch")  # a slow page must not use up the time to requeue
                logger.info("Stopped at step %d. The same command resumes.", self.step)
                raise
            except UserError:  # such as diverging, which the curves help to explain
                self.report("end")
                raise

    def _profiler(self) -> Profiler:
        timetable, path = self.timetable, self.folder / PROFILER / f"trace.{self.world.rank}.json"
        last = min(
            self.step + timetable.profile_after + timetable.profiled, timetable.total_updates
        )
        steps = range(max(last - timetable.profiled, self.step) + 1, last + 1)
        return Profiler(steps, path, self.world.device)

    def _score_start(self) -> None:
        """Score the starting weights, as the history's step 0. The first checkpoint keeps it."""
        self.run_stage("train", lambda: {"step": 0})
        with self.trained_model.for_inference():
            scores = self.run_stage("valid", self._evaluate, "valid")
            self.run_stage("generate", self._generate, 0)
        for tracker in self.trackers:
            tracker.log("valid", scores, 0)
        self.report("epoch")
        self._end_epoch()

    def _run_epoch(self) -> None:
        entry = {"train": self.run_stage("train", self._train)}
        with self.trained_model.for_inference():
            entry["valid"] = self.run_stage("valid", self._evaluate, "valid")
            if (name := self.solver.best_by) and name not in entry["valid"]:
                logger.warning(
                    "best_by=%r is no score, so the last checkpoint counts as best.", name
                )
            last, every = self.step == self.timetable.total_updates, self.timetable.generate_every
            due = every and self.step % (every * self.timetable.updates_per_epoch) == 0
            if due and not last:
                entry["generate"] = self.run_stage("generate", self._generate, self.step)
        self.archive.finish_saving()
        if last:  # training is over, so the best weights may replace the live ones
            best = self.world.on_main(lambda: self.archive.best([*self.history, entry]))
            if due and best != self.step and self.timetable.keep_rendered:
                with self.trained_model.for_inference():  # so that people can choose by eye
                    self._generate(self.step)
            self.archive.load_weights(best)
            entry["evaluate"] = self.run_stage("evaluate", self._evaluate, "evaluate")
            entry["generate"] = self.run_stage("generate", self._generate, best)
        for tracker in self.trackers:
            for stage in sorted(entry.keys() - {"generate"}):
                tracker.log(stage, entry[stage], self.step)
        self.commit()

    def _train(self) -> dict[str, float]:
        timetable = self.timetable
        # A run that was saved at an epoch's end and not scored has nothing left to train in it.
        epochs = math.ceil(
            max(self.step, self.archive.scored_step + 1) / timetable.updates_per_epoch
        )
        end = min(epochs * timetable.updates_per_epoch, timetable.total_updates)
        lately, overall = (
            Speedometer(self.step, self.data.mean_batch_size, self.world.device) for _ in range(2)
        )
        while self.step < end:
            self.interrupts.check()
            self._update(lately)
            if timetable.save_every and self.step % timetable.save_every == 0:
                self.save()
            elif self.archive.checkpoints.just_finished:
                self.archive.finish_saving()
        self.save()
        return {"step": self.step, **self.meter.take_means(), **overall.take(self.step)}

    def _update(self, speedometer: Speedometer) -> None:
        self.step += 1
        seed_torch(self.world, self.timetable.seed, "train", self.step)
        rng = Rng(self.timetable.seed, "train", self.step, device=self.world.device)
        with self.profiler.watching(self.step):
            self.meter.add(own := self.solver.step(self.data, rng))
        self.data.end_update()
        if "loss" not in own:
            raise UserError(
                f"The metrics of a solver's step must include `loss`, not only {list(own)}."
            )
        metrics = None
        if self.step % self.timetable.log_every == 0 or self.step == self.timetable.total_updates:
            metrics, speed = self.meter.take_latest(), speedometer.take(self.step)
            for tracker in self.trackers:
                tracker.log("update", metrics, self.step)
                tracker.log("speed", speed, self.step)
            self._check_gradients()
            self.report("update")
            metrics |= speed
        self.progress.update(self.step, metrics)

    def _check_gradients(self) -> None:
        for role, learner in self.solver.learners.items():
            if learner.skipped >= MAX_SKIPPED:
                saved = self.archive.saved_step
                kept = f"step_{saved} is intact" if saved else "none was saved"
                raise UserError(
                    f"Stopped at step {self.step}: the {role} had {MAX_SKIPPED} non-finite "
                    f"gradients in a row. Of the checkpoints, {kept}.\nLower the learning rate, "
                    "or check the data."
                )
            if count := int(learner.unreported):
                logger.warning("Skipped %d non-finite gradient(s) of the %s.", count, role)
                learner.unreported.zero_()

    @contextmanager
    def _stage(self, name: str) -> Iterator[Stage]:
        seed, autocast = self.timetable.seed, self.trained_model.autocast
        with (
            in_stage(name, seed, self.world, autocast, self.interrupts.check) as stage,
            self.interrupts.abandonable(self._is_saved),
        ):
            yield stage

    def _is_saved(self) -> bool:
        """Whether the current step's checkpoint is complete. Its folder appears only then."""
        return not self.step or step_folder(self.folder, self.step).is_dir()

    def _evaluate(self, name: str) -> dict[str, Any]:
        with self._stage(name) as stage:
            return dict(stage.scored(lambda: self.solver.evaluate(stage)))

    def _generate(self, step: int) -> dict[str, Any]:
        (self.folder / SAMPLES).mkdir(exist_ok=True)
        with self._stage("generate") as stage:
            stem = step_folder(self.folder, step, SAMPLES)
            path, _ = stage.watch(lambda: self.solver.generate(stage, stem))
        return {"samples": str(path.relative_to(self.folder))}

    def log_metrics(self, stage_name: str, metrics: dict[str, Any], formatter: Any = None) -> None:
        """Log a stage's metrics. Flashy would count the starting weights' scores as an epoch."""
        self._pending_metrics[stage_name] = metrics
        epoch = math.ceil(self.step / self.timetable.updates_per_epoch)
        self.result_logger.log_metrics(
            stage_name,
            metrics,
            step=epoch,
            step_name="epoch",
            formatter=formatter or self.formatter,
        )

    def get_formatter(self, stage_name: str) -> flashy.Formatter:
        formats = {"step": "d", "samples": "s", "duration": ".1f"}
        return flashy.Formatter(
            formats, ".4g", exclude_keys=["*/*", "*lr", "*grad_norm", "share_*"]
        )

    def _print_result(self, step: int, scores: Scores, samples: str | None) -> None:
        weights = f"step {step}" if step else "the starting weights"
        lines = [f"\n{self.timetable.name}, {weights}"]
        lines += [score_table(scores, self.role)] if scores else []
        lines += [f"Report:  {page}"] if samples and (page := self.folder / REPORT).exists() else []
        lines += [f"Samples: {self.folder / samples}"] if samples else []
        print("\n".join([*lines, f"Run:     {self.folder}\n"]), flush=True)

    def save(self) -> None:
        if self.step != self.archive.saved_step:
            self._check_gradients()
            for tracker in self.trackers:
                tracker.flush()
            self.archive.save(self.step)

    def restore(self) -> None:
        self.step = self.archive.restore()

    def commit(self) -> None:
        self._end_epoch()
        self.archive.publish()
        self.report("epoch")

    def _end_epoch(self) -> None:
        self.history.append(files.finite(self._pending_metrics))
        self._start_epoch()
