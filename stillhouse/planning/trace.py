"""Runs a solver's real step on fake tensors, unsharded, and records what it takes."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode

from ..base.rng import Rng
from ..config.compose import Composed
from ..config.denoiser_schema import DenoiserRun
from ..engine.world import World
from ..models.base import Network
from .audio import meta_audio
from .denoisers import meta_denoisers
from .meta_models import MetaSetup
from .replay import replay
from .tally import Ledger, Tally


class _Fixed(Rng):
    """An `Rng` whose every choice that steers the step is the first option, or the last."""

    def __init__(self, last: bool, asked: list[int], rows: range = range(0)) -> None:
        super().__init__(rows=rows)
        self.last, self.asked = last, asked

    def fork(self, *key: object) -> "_Fixed":
        return self

    def at(self, rows: range) -> "_Fixed":
        return _Fixed(self.last, self.asked, rows)

    def shared_index(self, count: int) -> int:
        self.asked.append(count)
        return (count - 1) * self.last

    def _draw(self, distribution: str, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(len(self.rows), *shape)


def meta_setup(run: Composed, cfg: Any, world: World, mode: FakeTensorMode | None) -> MetaSetup:
    """Build a run's solver without weights, from `cfg` in place of the run's own config.

    With no `mode`, use the meta device.
    """
    if isinstance(cfg, DenoiserRun):
        return meta_denoisers(cfg, world, mode)
    with mode or ExitStack():
        return meta_audio(run, cfg, world)


class Trace:
    """The steps of a solver built from `cfg`, on a GPU that loads `per_gpu` samples for each."""

    def __init__(self, run: Composed, cfg: Any, per_gpu: int, offload_inputs: bool) -> None:
        self.settings, self.per_gpu = (cfg, per_gpu, offload_inputs), per_gpu
        self._mode, self._tally = FakeTensorMode(allow_non_fake_inputs=True), Tally()
        self.meta_setup = meta_setup(run, cfg, World(), self._mode)
        self.learners = self.meta_setup.solver.learners
        self.modules = {role: each.module for role, each in self.learners.items()}
        self.modules |= self.meta_setup.frozen
        self.asked: list[int] = []  # the number of options of each choice that steered a step
        for module in self.modules.values():
            replay(blocks_of(module), self._tally, offload_inputs)

    @cached_property
    def first(self) -> Ledger:
        """A step in which every role trains, and each drawn choice is its first option."""
        return self._of_all_roles(last=False)

    @cached_property
    def fullest(self) -> Ledger:
        """The step that takes the most memory. A longer causal rollout has a larger cache."""
        rollout = getattr(self.meta_setup.solver, "rollout", None)
        return self._of_all_roles(last=True) if getattr(rollout, "extra_chunks", 0) else self.first

    def _of_all_roles(self, last: bool) -> Ledger:
        return self.step(0 if hasattr(self.meta_setup.solver, "interval") else 1, last)

    @cached_property
    def loading(self) -> Ledger:
        with self._mode, torch.no_grad(), self._tally, self._tally.apart() as ledger:
            self.meta_setup.load(self.per_gpu)
        return ledger

    def step(self, updates: int, last: bool = False) -> Ledger:
        """Trace a step as if after `updates` updates, without the optimizer's own arithmetic."""
        flops, updates = 0, updates + getattr(self.meta_setup.solver, "warmup", 0)

        def before(kind: str, optimizer: Any, *_: Any) -> None:
            nonlocal flops
            flops = ledger.flops
            ledger.mark((p.grad for g in optimizer.param_groups for p in g["params"]), kind)

        def after(optimizer: Any, *_: Any) -> None:
            ledger.flops = flops
            ledger.mark(slots(optimizer), "optimizer")

        with self._mode, self._tally, self._tally.apart() as ledger, ExitStack() as hooks:
            for role, learner in self.learners.items():
                learner.updates, marking = updates, partial(before, f"{role} gradients")
                hooks.enter_context(learner.optimizer.register_step_pre_hook(marking))
                hooks.enter_context(learner.optimizer.register_step_post_hook(after))
            self.meta_setup.solver.step(self.meta_setup.data, _Fixed(last, self.asked))
        return ledger


def slots(optimizer: Any) -> Iterator[Tensor]:
    return (t for own in optimizer.state.values() for t in own.values() if isinstance(t, Tensor))


def blocks_of(module: nn.Module) -> list[nn.Module]:
    """A module's shardable blocks. A model that every rank holds whole has none."""
    return [u for m in module.modules() if isinstance(m, Network) for u in m.repeated_blocks()]
