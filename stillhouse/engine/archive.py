"""A run's state in its folder: saving it, restoring it, and naming its best weights."""

import json
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.layout import CARD, HISTORY, WEIGHTS, saved_steps, step_folder
from ..models.weights import fill, read_weights, whole
from .checkpoints import TENSORS, Checkpoints, Snapshot, damage, is_pruned, read_counters, staged
from .history import History, best_step, entry_at, read_history, step_of
from .interrupts import Interrupts
from .learner import Learner
from .meter import Meter
from .solver import Card, Keeping, Solver
from .state import load_tensors, saved_shapes
from .stream import Stream
from .timetable import Timetable
from .world import World

logger = logging.getLogger(__name__)


def load_extras(run: Path, role: str, learner: Learner[Any]) -> bool:
    """Load a solver's own state, which a baseline may need, as the latest checkpoint has it.

    Returns false if there is such state, and the checkpoint has been pruned of it.
    """
    extras = {f"{role}/extra/{name}": tensor for name, tensor in learner.extras.items()}
    folders = [step_folder(run, step) / TENSORS for step in saved_steps(run)[-1:]]
    if found := bool(extras and folders and folders[0].is_dir()):
        load_tensors(extras, folders[0], World(), partly=True)
    return found or not extras


@dataclass
class Archive:
    folder: Path
    solver: Solver
    data: Stream
    meter: Meter
    history: History  # Dora's own list
    card: Card
    timetable: Timetable
    world: World
    interrupts: Interrupts  # which learns how long a save takes

    def __post_init__(self) -> None:
        self.checkpoints = Checkpoints(self.folder, self.world)
        self.trained_model = next(iter(self.solver.learners.values()))
        self.saved_step, self._staging_s = 0, 0.0

    @property
    def scored_step(self) -> int:
        return step_of(self.history[-1]) if self.history else 0

    def _tensors(self) -> dict[str, Tensor]:
        return {
            f"{role}/{name}": tensor
            for role, learner in self.solver.learners.items()
            for name, tensor in learner.tensors().items()
        }

    def save(self, step: int) -> None:
        self.finish_saving()
        began, weights = time.monotonic(), {}
        with self.trained_model.for_inference():
            for name, tensor in self.trained_model.module.state_dict().items():
                tensor = whole(tensor)
                if self.world.is_main:
                    weights[name] = staged(tensor)
        ema = self.trained_model.has_average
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
        if not self.timetable.save_in_background:
            self.finish_saving()

    def finish_saving(self) -> None:
        if (writing_s := self.checkpoints.wait()) is not None:
            took_s = self._staging_s + writing_s
            self.interrupts.longest_save_s = max(self.interrupts.longest_save_s, took_s)
            self.publish()

    def publish(self) -> None:
        """Bring the history and the run's card up to the checkpoints, then prune."""
        if not self.world.is_main:
            return
        best = self.best(self.history)
        scores = {"valid": entry_at(self.history, best).get("valid", {})}
        scores["evaluate"] = self.history[-1].get("evaluate", {}) if self.history else {}
        folder = step_folder(self.folder, best)
        files.write_json(self.folder / HISTORY, self.history)
        self.card.write(self.folder, folder / WEIGHTS, best, read_counters(folder)["ema"], scores)
        kept = [best]
        if isinstance(self.solver, Keeping):
            kept.append(best_step(self.history, self.solver.keep_by, saved_steps(self.folder)))
        self.checkpoints.prune(self.timetable.keep_last, kept, self.timetable.keep_rendered)

    def best(self, history: History) -> int:
        return best_step(history, self.solver.best_by, saved_steps(self.folder))

    def load_weights(self, step: int) -> None:
        path = step_folder(self.folder, step) / WEIGHTS
        fill(self.trained_model.module, read_weights(path), path)
        self.trained_model.module.eval()

    def restore(self) -> int:
        """Load the latest undamaged checkpoint, if any, and return the step to go on from."""
        step = self.checkpoints.latest_sound()
        if step is None:
            return 0
        if step > self.timetable.total_updates:
            raise UserError(
                f"{self.folder} is at step {step}, beyond the {self.timetable.total_updates} "
                "updates that this config asks for."
            )
        folder = step_folder(self.folder, step)
        counters, pruned = read_counters(folder), is_pruned(folder)
        if not pruned:
            names = saved_shapes(folder / TENSORS)
            for role in self.solver.learners.keys() & counters["learners"].keys():
                own = [name.partition("/")[2] for name in names if name.startswith(f"{role}/")]
                self.solver.learners[role].restore(counters["learners"][role], own)
            load_tensors(self._tensors(), folder / TENSORS, self.world)
        self.saved_step = step
        self.data.seek(counters["position"])
        self.meter.restore(counters["meter"])

        self.history[:] = counters["history"]
        entry = self.world.on_main(lambda: entry_at(read_history(self.folder), step))
        lost_the_best = self._drop_damaged_best([*self.history, entry] if entry else self.history)
        last = step == self.timetable.total_updates
        if lost_the_best or not last:
            entry.pop("evaluate", None)  # it is about weights that are no longer the result
        if "evaluate" in entry if last else entry:
            self.history.append(entry)
            self.meter.take_means()
        if pruned and self.scored_step < self.timetable.total_updates:
            raise UserError(
                f"{self.folder} cannot go on, since `stillhouse prune` deleted its training state. "
                "Start from its weights with continue_from, or afresh with `dora run --clear`."
            )
        if self.scored_step < self.timetable.total_updates or not (self.folder / CARD).exists():
            self.publish()  # a finished run's card is its user's
        logger.info("Resumed from step %d.", step)
        return step

    def _drop_damaged_best(self, history: History) -> bool:
        best = self.world.on_main(lambda: self.best(history))
        problem = best != self.saved_step and damage(step_folder(self.folder, best), self.world)
        if problem:
            self.checkpoints.set_aside(best, f"{problem}; the next best takes its place")
            self._drop_damaged_best(history)
        return bool(problem)
