"""Runs a teacher from noise to data, for the cache that ODE initialisation trains on."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..base.schema import Guidance
from ..data.trajectories import MARKER, Trajectories
from ..engine.solver import Stage
from ..models.base import Denoiser
from ..sampling.causal import NextChunk
from ..sampling.generator import Generator
from ..sampling.guidance import Negative, for_guidance, guided

logger = logging.getLogger(__name__)

_LINE_EVERY_S = 30


@dataclass(frozen=True)
class Tracer:
    cache: Trajectories
    teacher: Callable[[], Generator]  # built only if there is work, and freed after it
    # The conditions of some trajectories, and for a causal teacher their real clips.
    examples: Callable[[range], tuple[Condition, Tensor | None]]
    levels: tuple[float, ...]  # of the teacher's Euler steps, descending to 0
    kept: tuple[float, ...]  # those that are cached
    guidance: Guidance
    batch_size: int
    release: Callable[[], None]  # frees what only `examples` needed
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
        cond, clips = self.examples(rows)
        cond = cond.to(device)
        shape = self.cache.buckets[rows.start] if self.cache.buckets else teacher.shape
        rng = Rng("trajectory", rows=rows, device=device)
        if clips is None:
            stacks = self.solve(teacher.model, rng.normal(*shape), cond, teacher.negative)
        else:
            stacks = self.solve_by_chunk(teacher, clips.to(device), cond, rng)
        for place, stack in enumerate(stacks if own else ()):
            one = cond[place : place + 1]
            length = max(one["text_mask"][0].nonzero().flatten().tolist(), default=0) + 1
            one = one.replace(**{name: one[name][:, :length] for name in ("text", "text_mask")})
            self.cache.write(rows[place], stack, torch.tensor(self.kept), one)

    def solve(self, model: Denoiser, x: Tensor, cond: Condition, negative: Negative) -> Tensor:
        """Follow the flow from the noise `x`. Returns the kept states and the end, on axis 1."""
        states = []
        for sigma, following in pairwise(self.levels):
            if sigma in self.kept:
                states.append(x)
            velocity = guided(model, x, x.new_full((len(x),), sigma), cond, self.guidance, negative)
            x = x + (following - sigma) * velocity
        return torch.stack([*states, x], dim=1)

    def solve_by_chunk(
        self, teacher: Generator, clips: Tensor, cond: Condition, rng: Rng
    ) -> Tensor:
        """Follow each chunk's flow after the past of real `clips`, which join the result."""
        both, parts = for_guidance(teacher.model, cond, self.guidance, teacher.negative), []
        for chunk in NextChunk.each(teacher.model, tuple(clips.shape[1:])):
            parts.append(self.solve(chunk, rng.normal(*chunk.shape), cond, teacher.negative))
            chunk.commit(clips[:, :, chunk.frames], both, 0.0, rng)
        return torch.cat([torch.cat(parts, dim=3), clips[:, None]], dim=1)
