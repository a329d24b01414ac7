"""The protocol that a solver implements, and the `Stage` that the engine passes to it."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

import torch
from torch import Tensor

from ..base.finite import tolerating
from ..base.rng import Rng
from .learner import Learner, Metrics, precision
from .world import World, split

logger = logging.getLogger(__name__)

T = TypeVar("T")
Scores = dict[str, float]  # a baseline's are named "<baseline>/<score>"


@dataclass(frozen=True)
class Stage:
    """One run of `valid`, `evaluate` or `generate`. Each has noise of its own."""

    name: str
    rng: Rng
    world: World
    autocast: bool = False
    between_batches: Callable[[], None] = lambda: None

    def share(self, function: Callable[[range, bool], T], count: int, batch_size: int) -> list[T]:
        """Share out range(count) over the ranks, call `function(rows, own)`, and gather results.

        A sharded model needs every rank in every pass, so one with no row repeats another's, and
        `own` is false.
        """
        results: list[T] = []
        for start in range(0, count, batch_size):
            self.between_batches()
            batch = range(start, min(start + batch_size, count))
            rows = split(batch, self.world.data_size)[self.world.data_rank]
            with precision(self.world.device, self.autocast):
                result = function(rows or batch[:1], bool(rows) and self.world.reports_samples)
            results += self.world.gather(result)
        return results

    def watch(self, function: Callable[[], T]) -> tuple[T, bool]:
        """Call `function`, and tell whether its samples were finite on every rank. If not, warn."""
        result, sound = tolerating(function)
        if not (sound := all(self.world.gather(sound))):
            logger.warning(
                "The stage `%s` made samples that are not finite (NaN or infinity). Their scores "
                "are nan, and their files are blank or meaningless. The model may have diverged.",
                self.name,
            )
        return result, sound

    def scored(self, function: Callable[[], Scores]) -> Scores:
        """The scores that `function` gives, or NaN for each if its samples were not finite."""
        scores, sound = self.watch(function)
        return scores if sound else dict.fromkeys(scores, math.nan)

    def add_up(
        self, function: Callable[[range], Sequence[Tensor]], count: int, batch_size: int
    ) -> list[Tensor]:
        """The sums of `function`'s tensors over range(count), on every rank. They may broadcast."""
        sums: list[Tensor] = []

        def add(rows: range, own: bool) -> None:
            parts = [x.double().cpu() if own else torch.zeros(()) for x in function(rows)]
            sums[:] = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts

        self.share(add, count, batch_size)
        return [functools.reduce(torch.add, self.world.gather(own)) for own in sums]

    def collect(self, function: Callable[[range], Tensor], count: int, batch_size: int) -> Tensor:
        """The results of `function` for each of range(count), once, on every rank."""
        return torch.cat(
            self.share(lambda rows, own: function(rows)[: len(rows) * own].cpu(), count, batch_size)
        )


class Solver(Protocol):
    """An algorithm, with the parts it was built from."""

    @property
    def learners(self) -> Mapping[str, Learner[Any]]:
        """The learners by role. The first is the trained model, which the run's card describes."""

    @property
    def best_by(self) -> str | None:
        """The validation score whose lowest value marks the best checkpoint."""

    def step(self, data: Any, rng: Rng) -> Metrics:
        """Make one update, on the run's `Stream`. The metrics include `loss`."""

    def evaluate(self, stage: Stage) -> Scores:
        """Score the trained model, for the stage `valid` or `evaluate`."""

    def generate(self, stage: Stage, stem: Path) -> Path:
        """Write samples for a person to look at, under `stem` plus a suffix."""


@runtime_checkable
class Preparing(Protocol):
    """A solver with work to do before it trains or resumes, such as filling a cache."""

    def prepare(self, stage: Stage) -> None: ...


@runtime_checkable
class Keeping(Protocol):
    """A solver that keeps the checkpoint with the lowest of a validation score, best or not."""

    keep_by: str


class Card(Protocol):
    """The description that makes saved weights usable."""

    def write(
        self, folder: Path, weights: Path, step: int, ema: bool, scores: Mapping[str, Scores]
    ) -> None: ...
