"""Reading a run from its folder. It may be under way, or not yet begun."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..base import reading
from ..base.errors import UserError
from ..base.evaluations import Evaluation, read_evaluations
from ..base.layout import CARD, COUNTERS, DONE, METRICS, RECORD, SAMPLES, saved_steps, step_folder
from ..base.scores import higher_is_better
from ..engine.history import History, read_history, step_of
from .sample_metadata import SampleMetadata, read_metadata

Curve = tuple[np.ndarray, np.ndarray]  # steps, and finite values

SPEED = ("samples_per_s", "peak_memory_gb")

# The loss of a discriminator that gives every input one verdict: the best one.
_CHANCE = {"logistic": 2 * math.log(2), "hinge": 2.0, "hinge2": 2.0, "mse": 0.5}
_NETWORKS = {"msd": "msd.scales", "mpd": "mpd.periods", "msstftd": "msstftd.n_ffts"}


@dataclass
class Run:
    name: str
    folder: Path | None = None  # None for a model that is only a card
    settings: dict[str, Any] = field(default_factory=dict)  # the groups, and what differs from them
    config: dict[str, Any] = field(default_factory=dict)  # by dotted key
    card: dict[str, Any] = field(default_factory=dict)
    best_by: str | None = None

    @classmethod
    def at(cls, folder: Path, settings: dict[str, Any] | None = None) -> "Run":
        """Read the run in `folder`. `settings` are for one that has not begun."""
        record = reading.read_json(folder / RECORD) if (folder / RECORD).is_file() else {}
        card = (
            reading.read_yaml(folder / CARD) if (folder / CARD).is_file() else record.get("model")
        )
        card = card if isinstance(card, dict) else {}
        own, config = record.get("settings") or settings or {}, record.get("config", {})
        name = f"{config.get('solver') or own.get('solver', 'run')} {folder.resolve().name}"
        return cls(name, folder, own, config, card, record.get("best_by"))

    @cached_property
    def history(self) -> History:
        return read_history(self.folder) if self.folder else []

    @property
    def state(self) -> str:
        if not self.folder or (self.folder / DONE).exists():
            return "finished"
        return "unfinished" if self.config else "not begun"

    @property
    def step(self) -> int:
        """The latest step that the run is known to have reached."""
        logged = (int(steps[-1]) for steps, _ in self.curves.values())
        return max(logged, default=self.card.get("step", 0))

    @cached_property
    def scored(self) -> tuple[str, dict[str, float | None]]:
        """The stage with the best weights' scores, and those. A baseline's are `baseline/score`."""
        stages = self.card.get("scores") or {}
        return next(((s, stages[s]) for s in ("evaluate", "valid") if stages.get(s)), ("", {}))

    @property
    def scores(self) -> dict[str, float | None]:
        return {key: value for key, value in self.scored[1].items() if "/" not in key}

    @property
    def leading_score(self) -> str | None:
        """The score that chose the checkpoint, or else the first that has a better way."""
        ordered = (name for name in self.scores if higher_is_better(name) is not None)
        return self.best_by if self.best_by in self.scores else next(ordered, None)

    @cached_property
    def evaluations(self) -> tuple[list[Evaluation], str]:
        """The evaluations after training, and the reason if they cannot be read."""
        try:
            return read_evaluations(self.folder) if self.folder else [], ""
        except UserError as error:
            return [], str(error)

    @cached_property
    def roles(self) -> list[str]:
        """The roles of the networks that train. Only a checkpoint records them."""
        if self.folder:
            for step in saved_steps(self.folder)[-1:]:
                with suppress(UserError):
                    counters = reading.read_json(step_folder(self.folder, step) / COUNTERS)
                    return list(counters["learners"])
        return []

    @property
    def discriminators(self) -> dict[str, float]:
        """The logged name of each discriminator's loss, with the value that guessing gives it."""
        config = self.config
        found = {"gan": _CHANCE["logistic"]} if config.get("dmd.gan.weight") else {}
        for name in config.get("adversarial.adversaries") or ():
            summed = 1 if config["adversarial.normalize"] else config[_NETWORKS[name]]
            count = len(summed) if isinstance(summed, list) else summed
            found[f"{name}_loss"] = count * _CHANCE[config["adversarial.adv_loss"]]
        return found

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """The metrics' curves: validation's by epoch, then training's by logged update."""
        valid = [{"step": step_of(entry), **entry.get("valid", {})} for entry in self.history]
        speed = [{k: e["train"].get(k) for k in ("step", *SPEED)} for e in self.history]
        found = {f"valid {key}": curve for key, curve in _columns(valid) if key != "duration"}
        return found | dict(_columns(self._logged())) | dict(_columns(speed))

    @cached_property
    def sampled_steps(self) -> list[int]:
        names = (path.name for path in (self.folder / SAMPLES).glob("*")) if self.folder else ()
        return sorted({int(m[1]) for name in names if (m := re.match(r"step_([0-9]+)", name))})

    @property
    def shown_step(self) -> int | None:
        """The step to show: the best if it has samples, or else the latest that has."""
        best = self.card.get("step")
        return best if best in self.sampled_steps else max(self.sampled_steps, default=None)

    def epoch_of(self, step: int) -> int | None:
        length = self.config.get("optim.updates_per_epoch")
        return -(-step // length) if length else None

    def samples_at(self, step: int) -> Path:
        """The path of a step's samples: a folder, or with a suffix a file."""
        assert self.folder
        return step_folder(self.folder, step, SAMPLES)

    @cached_property
    def metadata(self) -> SampleMetadata:
        return (
            SampleMetadata()
            if self.shown_step is None
            else read_metadata(self.samples_at(self.shown_step))
        )

    def _logged(self) -> list[dict[str, Any]]:
        if not (self.folder and (self.folder / METRICS).is_file()):
            return []
        lines = (self.folder / METRICS).read_bytes().splitlines()
        with suppress(ValueError):  # in one piece, it is several times as quick
            return list(json.loads(b"[" + b",".join(lines) + b"]"))
        rows = []
        for line in lines:
            with suppress(ValueError):  # one that is being written, or that a kill cut short
                rows.append(json.loads(line))
        return rows


def _columns(rows: list[dict[str, Any]]) -> Iterator[tuple[str, Curve]]:
    steps = np.array([row["step"] for row in rows], dtype=float)
    for key in dict.fromkeys(key for keys in dict.fromkeys(map(tuple, rows)) for key in keys):
        values = np.array([row.get(key) for row in rows], dtype=float)
        if key != "step" and (known := np.isfinite(values)).any():
            yield key, (steps[known], values[known])
