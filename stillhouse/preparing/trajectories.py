"""Runs a teacher from noise to data, for the cache that ODE initialisation trains on."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from ..base.condition import Condition
from ..base.rng import Rng
from ..base.schema import Guidance
from ..data.trajectories import MARKER, Trajectories
from ..engine.solver import Stage
from ..sampling.generator import Generator
from ..sampling.guidance import guided

logger = logging.getLogger(__name__)

_LINE_EVERY_S = 30


@dataclass(frozen=True)
class Tracer:
    cache: Trajectories
    teacher: Callable[[], Generator]  # built only if there is work, and freed after it
    conditions: Callable[[range], Condition]  # of some trajectories
    levels: tuple[float, ...]  # of the teacher's Euler steps, descending to 0
    kept: tuple[float, ...]  # those that are cached
    guidance: Guidance
    batch_size: int
    release: Callable[[], None]  # frees what only `conditions` needed
    origin: dict[str, Any]  # all that determines the cache

    def __call__(self, stage: Stage) -> None:
        """Fill the cache on all ranks. Whole batches are made again, so a resume changes no bit."""
        cache, world, size = self.cache, stage.world, self.batch_size
        missing = world.on_main(cache.missing)
        if batches := [batch for batch in cache.batches(size) if not missing.isdisjoint(batch)]:
            logger.info(
                "Tracing %d of %d trajectories in %s", len(missing), len(cache), cache.folder
            )
            teacher, last_line = self.teacher(), time.monotonic()
            for done, batch in enumerate(batches, start=1):
                stage.share(partial(self._trace, teacher, batch, world.device), len(batch), size)
                if time.monotonic() > last_line + _LINE_EVERY_S:
                    logger.info("Traced %d of %d batches.", done, len(batches))
                    last_line = time.monotonic()
        self.release()
        if world.is_main and (missing or not (cache.folder / MARKER).exists()):
            cache.finish(self.origin)

    def _trace(
        self, teacher: Generator, batch: range, device: torch.device, part: range, own: bool
    ) -> None:
        rows = batch[part.start : part.stop]
        cond = self.conditions(rows).to(device)
        shape = self.cache.buckets[rows.start] if self.cache.buckets else teacher.shape
        x, states = Rng("trajectory", rows=rows, device=device).normal(*shape), []
        for sigma, following in pairwise(self.levels):
            if sigma in self.kept:
                states.append(x)
            level = x.new_full((len(x),), sigma)
            velocity = guided(teacher.model, x, level, cond, self.guidance, teacher.negative)
            x = x + (following - sigma) * velocity
        for place, stack in enumerate(torch.stack([*states, x], dim=1) if own else ()):
            one = cond[place : place + 1]
            length = max(one["text_mask"][0].nonzero().flatten().tolist(), default=0) + 1
            one = one.replace(**{name: one[name][:, :length] for name in ("text", "text_mask")})
            self.cache.write(rows[place], stack, torch.tensor(self.kept), one)
