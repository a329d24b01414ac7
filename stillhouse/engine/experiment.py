"""The one training loop: stages, history, saving and restoring, for every solver."""

import json
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import flashy
import torch
from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.layout import CARD, DONE, HISTORY, PROFILER, SAMPLES, WEIGHTS, saved_steps, step_folder
from ..base.rng import Rng, seed_from
from ..models.weights import fill, read_weights, whole
from .checkpoints import TENSORS, Checkpoints, Snapshot, damage, read_counters, staged
from .display import Progress, score_table
from .history import History, best_step, entry_at, read_history, step_of
from .interrupts import Interrupts, Stopped
from .learner import MAX_SKIPPED
from .meter import Meter
from .solver import Card, Preparing, Scores, Solver, Stage
from .speed import Profiler, Speedometer
from .state import load_tensors, saved_shapes
from .stream import Stream
from .trackers import Tracker
from .world import World

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """How long to train, and how often to do the rest."""

    name: str
    seed: int
    total_updates: int
    updates_per_epoch: int
    log_every: int
    save_every: int | None
    keep_last: int | None
    keep_rendered: bool
    save_in_background: bool
    generate_every: int | None  # epochs
    score_start: bool
    profile_after: int  # updates of each start or resume
    profiled: int  # updates


class Experiment(flashy.BaseSolver):  # type: ignore[misc]
    """An epoch trains, saves, and only then validates, so a failing stage loses no training.

    Flashy's own `commit` and `restore` lose work in several ways, and are both replaced.
    """

    def __init__(
        self,
        solver: Solver,
        data: Stream,
        card: Card,
        plan: Plan,
        world: World,
        interrupts: Interrupts,
        trackers: Sequence[Tracker] = (),
    ) -> None:
        super().__init__()
        self.solver, self.data, self.card, self.plan = solver, data, card, plan
        self.world, self.interrupts = world, interrupts
        self.trackers = trackers if world.is_main else ()
        self.role, self.product = next(iter(solver.learners.items()))
        self.checkpoints = Checkpoints(self.folder, world)
        self.meter = Meter()
        self.step = self.saved_step = 0
        self._staging_s = 0.0

    @property
    def scored_step(self) -> int:
        return step_of(self.history[-1]) if self.history else 0

    def run(self) -> None:
        self.restore()
        if self.scored_step < self.plan.total_updates:
            if isinstance(self.solver, Preparing):
                with self._stage("prepare") as stage:
                    self.solver.prepare(stage)
            with self._running():
                if self.plan.score_start and not self.step:
                    self._score_start()
                while self.scored_step < self.plan.total_updates:
                    self._run_epoch()
        else:
            logger.info("This run has already finished; `dora run --clear` trains it afresh.")
        if self.world.is_main:
            (self.folder / DONE).touch()
            last = self.history[-1]
            self._report(self._best(self.history), last["evaluate"], last["generate"]["samples"])
            self._warn_if_worse()

    def _warn_if_worse(self) -> None:
        name, steps = self.solver.best_by or "", (0, self._best(self.history))
        start, best = (entry_at(self.history, s).get("valid", {}).get(name) for s in steps)
        if start is not None and (best is None or best >= start):
            logger.warning(
                "No checkpoint has a better %s than the %.4g of the starting weights. Lower "
                "optim.lr, or validate more often.",
                *(name, start),
            )

    def run_only(self, stage: str, restore: bool) -> None:
        """One stage, on the best checkpoint or else the weights as built. It saves nothing."""
        step = 0
        if restore:
            step = self._best(read_history(self.folder))
            self._load_weights(step)
        results = self._generate(step) if stage == "generate" else self._evaluate(stage)
        if self.world.is_main:
            samples = results.pop("samples", None)
            self._report(step, results, samples)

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
                Progress(self.plan.name, self.step, self.plan.total_updates, self.world.is_main)
            )
            stack.callback(self._finish_saving)
            try:
                yield
            except Stopped:
                self.save()
                self._finish_saving()
                logger.info("Stopped at step %d. The same command resumes.", self.step)
                raise

    def _profiler(self) -> Profiler:
        plan, path = self.plan, self.folder / PROFILER / f"trace.{self.world.rank}.json"
        last = min(self.step + plan.profile_after + plan.profiled, plan.total_updates)
        steps = range(max(last - plan.profiled, self.step) + 1, last + 1)
        return Profiler(steps, path, self.world.device)

    def _score_start(self) -> None:
        """An entry for step 0. The first checkpoint keeps it."""
        self.run_stage("train", lambda: {"step": 0})
        with self.product.for_inference():
            scores = self.run_stage("valid", self._evaluate, "valid")
            self.run_stage("generate", self._generate, 0)
        for tracker in self.trackers:
            tracker.log("valid", scores, 0)
        self._end_epoch()

    def _run_epoch(self) -> None:
        entry = {"train": self.run_stage("train", self._train)}
        with self.product.for_inference():
            entry["valid"] = self.run_stage("valid", self._evaluate, "valid")
            last, every = self.step == self.plan.total_updates, self.plan.generate_every
            if not last and every and self.step % (every * self.plan.updates_per_epoch) == 0:
                entry["generate"] = self.run_stage("generate", self._generate, self.step)
        self._finish_saving()
        if last:  # training is over, so the best weights may replace the live ones
            best = self.world.on_main(lambda: self._best([*self.history, entry]))
            self._load_weights(best)
            entry["evaluate"] = self.run_stage("evaluate", self._evaluate, "evaluate")
            entry["generate"] = self.run_stage("generate", self._generate, best)
        for tracker in self.trackers:
            for stage in sorted(entry.keys() - {"generate"}):
                tracker.log(stage, entry[stage], self.step)
        self.commit()

    def _train(self) -> dict[str, float]:
        plan = self.plan
        # A run that was saved at an epoch's end and not scored has nothing left to train in it.
        epochs = math.ceil(max(self.step, self.scored_step + 1) / plan.updates_per_epoch)
        end = min(epochs * plan.updates_per_epoch, plan.total_updates)
        lately, overall = (
            Speedometer(self.step, self.data.batch_size, self.world.device) for _ in range(2)
        )
        while self.step < end:
            self.interrupts.check()
            self._update(lately)
            if plan.save_every and self.step % plan.save_every == 0:
                self.save()
            elif self.checkpoints.just_finished:
                self._finish_saving()
        self.save()
        return {"step": self.step, **self.meter.take_means(), **overall.take(self.step)}

    def _update(self, speedometer: Speedometer) -> None:
        self.step += 1
        self._seed_torch("train", self.step)
        rng = Rng(self.plan.seed, "train", self.step, device=self.world.device)
        with self.profiler.watching(self.step):
            self.meter.add(self.solver.step(self.data, rng))
        metrics = None
        if self.step % self.plan.log_every == 0 or self.step == self.plan.total_updates:
            metrics, speed = self.meter.take_latest(), speedometer.take(self.step)
            for tracker in self.trackers:
                tracker.log("update", metrics, self.step)
                tracker.log("speed", speed, self.step)
            self._check_gradients()
            metrics |= speed
        self.progress.update(self.step, metrics)

    def _seed_torch(self, *key: object) -> None:
        """For layers that draw from torch's own generator, such as dropout."""
        seed = seed_from(self.plan.seed, *key, self.world.rank)
        torch.default_generator.manual_seed(seed)
        if self.world.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _check_gradients(self) -> None:
        for role, learner in self.solver.learners.items():
            if learner.skipped >= MAX_SKIPPED:
                kept = f"step_{self.saved_step} is intact" if self.saved_step else "none was saved"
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
        self._seed_torch(name)
        rng = Rng(self.plan.seed, name, device=self.world.device)
        # Eager, since a few passes at new shapes would not repay their compilation.
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield Stage(name, rng, self.world, self.product.autocast, self.interrupts.check)

    def _evaluate(self, name: str) -> dict[str, Any]:
        with self._stage(name) as stage:
            return dict(self.solver.evaluate(stage))

    def _generate(self, step: int) -> dict[str, Any]:
        (self.folder / SAMPLES).mkdir(exist_ok=True)
        with self._stage("generate") as stage:
            path = self.solver.generate(stage, step_folder(self.folder, step, SAMPLES))
        return {"samples": str(path.relative_to(self.folder))}

    def get_formatter(self, stage_name: str) -> flashy.Formatter:
        formats = {"step": "d", "samples": "s", "duration": ".1f"}
        return flashy.Formatter(
            formats, ".4g", exclude_keys=["*/*", "*lr", "*grad_norm", "share_*"]
        )

    def _report(self, step: int, scores: Scores, samples: str | None) -> None:
        weights = f"step {step}" if step else "the starting weights"
        lines = [f"\n{self.plan.name}, {weights}"]
        lines += [score_table(scores, self.role)] if scores else []
        lines += [f"Samples: {self.folder / samples}"] if samples else []
        print("\n".join([*lines, f"Run:     {self.folder}\n"]), flush=True)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            f"{role}/{name}": tensor
            for role, learner in self.solver.learners.items()
            for name, tensor in learner.tensors().items()
        }

    def save(self) -> None:
        if self.step == self.saved_step:
            return
        self._check_gradients()
        self._finish_saving()
        began = time.monotonic()
        for tracker in self.trackers:
            tracker.flush()
        weights = {}
        with self.product.for_inference():
            for name, tensor in self.product.module.state_dict().items():
                tensor = whole(tensor)
                if self.world.is_main:
                    weights[name] = staged(tensor)
        step, ema = self.step, self.product.has_average
        counters = {
            "step": step,
            "ema": ema,
            "position": self.data.state(),
            "learners": {role: each.counters() for role, each in self.solver.learners.items()},
            "meter": self.meter.state(),
            "history": self.history,
        }
        self.checkpoints.save(
            Snapshot(
                step,
                {name: staged(tensor) for name, tensor in self._tensors().items()},
                json.dumps(counters),
                weights,
                lambda folder: self.card.write(folder, folder / WEIGHTS, step, ema, {}),
            )
        )
        self.saved_step, self._staging_s = step, time.monotonic() - began
        if not self.plan.save_in_background:
            self._finish_saving()

    def _finish_saving(self) -> None:
        if (writing_s := self.checkpoints.wait()) is not None:
            took_s = self._staging_s + writing_s
            self.interrupts.longest_save_s = max(self.interrupts.longest_save_s, took_s)
            self._publish()

    def commit(self) -> None:
        self._end_epoch()
        self._publish()

    def _end_epoch(self) -> None:
        self.history.append(files.finite(self._pending_metrics))
        self._start_epoch()

    def _publish(self) -> None:
        """Bring the history and the run's card up to the checkpoints, then prune."""
        if not self.world.is_main:
            return
        best = self._best(self.history)
        scores = {"valid": entry_at(self.history, best).get("valid", {})}
        scores["evaluate"] = self.history[-1].get("evaluate", {}) if self.history else {}
        folder = step_folder(self.folder, best)
        files.write_json(self.folder / HISTORY, self.history)
        self.card.write(self.folder, folder / WEIGHTS, best, read_counters(folder)["ema"], scores)
        self.checkpoints.prune(self.plan.keep_last, [best], self.plan.keep_rendered)

    def _best(self, history: History) -> int:
        return best_step(history, self.solver.best_by, saved_steps(self.folder))

    def _load_weights(self, step: int) -> None:
        path = step_folder(self.folder, step) / WEIGHTS
        fill(self.product.module, read_weights(path), path)
        self.product.module.eval()

    def restore(self) -> None:
        step = self.checkpoints.latest_sound()
        if step is None:
            return
        if step > self.plan.total_updates:
            raise UserError(
                f"{self.folder} is at step {step}, beyond the {self.plan.total_updates} updates "
                "that this config asks for."
            )
        folder = step_folder(self.folder, step)
        counters, names = read_counters(folder), saved_shapes(folder / TENSORS)
        for role in self.solver.learners.keys() & counters["learners"].keys():
            own = [name.partition("/")[2] for name in names if name.startswith(f"{role}/")]
            self.solver.learners[role].restore(counters["learners"][role], own)
        load_tensors(self._tensors(), folder / TENSORS, self.world)
        self.step = self.saved_step = step
        self.data.seek(counters["position"])
        self.meter.restore(counters["meter"])

        self.history[:] = counters["history"]
        entry = self.world.on_main(lambda: entry_at(read_history(self.folder), step))
        lost_the_best = self._drop_damaged_best([*self.history, entry] if entry else self.history)
        last = step == self.plan.total_updates
        if lost_the_best or not last:
            entry.pop("evaluate", None)  # it is about weights that are no longer the result
        if "evaluate" in entry if last else entry:
            self.history.append(entry)
            self.meter.take_means()
        if self.scored_step < self.plan.total_updates or not (self.folder / CARD).exists():
            self._publish()  # a finished run's card is its user's
        logger.info("Resumed from step %d.", step)

    def _drop_damaged_best(self, history: History) -> bool:
        best = self.world.on_main(lambda: self._best(history))
        problem = best != self.step and damage(step_folder(self.folder, best), self.world)
        if problem:
            self.checkpoints.set_aside(best, f"{problem}; the next best takes its place")
            self._drop_damaged_best(history)
        return bool(problem)
