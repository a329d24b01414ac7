"""Predicts one GPU's memory and FLOPs in an update."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode

from ..base.errors import UserError
from ..base.rng import Rng
from ..builders.optim import DADAM_UNSHARDED
from ..config.audio_schema import AudioRun
from ..config.compose import Composed
from ..config.denoiser_schema import DenoiserRun
from ..engine.world import World
from ..models.base import Network
from .audio import meta_audio
from .denoisers import meta_denoisers
from .meta_models import MetaSetup
from .replay import replay
from .tally import Ledger, Tally

_GATHERED_BLOCKS = 3  # one at work, the next, and the message that brings it


@dataclass(frozen=True)
class Role:
    parameters: int
    trained: int


@dataclass(frozen=True)
class Memory:
    """Bytes on one GPU. Gradients and activations do not reach their most at one time."""

    weights: float
    gradients: float
    optimizer: float
    ema: float
    activations: float
    peak: float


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


def batch_size_of(cfg: Any) -> int:
    return int((cfg.dataset.of("train") if isinstance(cfg, AudioRun) else cfg.dataset).batch_size)


def meta_setup(run: Composed, cfg: Any, world: World, mode: FakeTensorMode | None) -> MetaSetup:
    """Build a run's solver without weights, from `cfg` in place of the run's own config.

    With no `mode`, use the meta device.
    """
    if isinstance(cfg, DenoiserRun):
        return meta_denoisers(cfg, world, mode)
    with mode or ExitStack():
        return meta_audio(run, cfg, world)


class Forecast:
    """A prediction of a run's memory and FLOPs.

    It takes the busiest rank's real step, unsharded, on two of its micro-batches at most.
    """

    def __init__(self, run: Composed, gpus: int) -> None:
        cfg: Any = run.cfg
        self.cfg, self.gpus, batch_size = cfg, gpus, batch_size_of(cfg)
        self.shards = min(cfg.fsdp.shard_size or gpus, gpus) if cfg.fsdp.use else 1
        if gpus % (cfg.fsdp.shard_size or 1) and cfg.fsdp.use and gpus > 1:
            raise UserError(f"fsdp.shard_size={cfg.fsdp.shard_size} must divide --gpus {gpus}.")
        if self.shards > 1 and cfg.optim.optimizer == "dadam" and hasattr(cfg, "lora"):
            raise UserError(DADAM_UNSHARDED)
        self.per_gpu = batch_size if cfg.dataset.replicate else math.ceil(batch_size / gpus)
        self.micro_batch = math.ceil(self.per_gpu / cfg.optim.accumulate)
        self._taken = self.micro_batch * (passes := min(cfg.optim.accumulate, 2))
        dataset = replace(cfg.dataset, batch_size=self._taken)
        if isinstance(cfg, AudioRun):
            dataset = replace(dataset, train=dataset.train | {"batch_size": self._taken})
        optim = replace(cfg.optim, accumulate=passes, ema=replace(cfg.optim.ema, device=None))
        own = replace(cfg, dataset=dataset, optim=optim, compile=False, execute_only=None)
        self._mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.meta_setup = meta_setup(run, own, World(), self._mode)
        self._learners = self.meta_setup.solver.learners
        self._modules = {role: each.module for role, each in self._learners.items()}
        self._modules |= self.meta_setup.frozen
        self._asked: list[int] = []
        self._tally = Tally()
        for module in self._modules.values():
            replay(_blocks(module), self._tally)

    @property
    def roles(self) -> dict[str, Role]:
        return {
            role: Role(
                sum(p.numel() for p in module.parameters()),
                sum(p.numel() for p in module.parameters() if p.requires_grad),
            )
            for role, module in self._modules.items()
        }

    @cached_property
    def memory(self) -> Memory:
        steps, learners, share = self._fullest, self._learners.values(), 1 / self.shards
        sharded = [module for module in self._modules.values() if _blocks(module)]
        trained_share = share if _blocks(next(iter(learners)).module) else 1
        weights = _nbytes(t for m in self._modules.values() for t in _tensors(m))
        weights -= (1 - share) * _nbytes(p for module in sharded for p in module.parameters())
        gathered, reduced = map(max, zip((0, 0), *map(_in_flight, sharded), strict=True))
        gathered, reduced = (gathered, reduced) if self.shards > 1 else (0, 0)
        optimizer = trained_share * _nbytes(t for each in learners for t in _slots(each.optimizer))
        ema = trained_share * _nbytes(
            t for e in learners if e.ema for own in e.ema.state.values() for t in own.values()
        )
        ema = 0 if self.cfg.optim.ema.device == "cpu" else ema
        loading = self._loading.peak(activations=1)
        both = max(steps.peak(activations=1, gradients=trained_share) + reduced, loading)
        return Memory(
            weights + gathered,
            steps.peak(gradients=trained_share) + reduced,
            optimizer,
            ema,
            max(steps.peak(activations=1), loading),
            weights + gathered + optimizer + ema + both,
        )

    @cached_property
    def flops(self) -> float:
        """FLOPs per update on all GPUs, averaged over the kinds of update and a rollout's exits."""
        interval, fullest = getattr(self.meta_setup.solver, "interval", 1), self._fullest.flops
        usual = self._step(updates=1).flops if interval > 1 else fullest
        longest = self._step(updates=1, last=True).flops if max([1, *self._asked]) > 1 else usual
        taken = (usual + longest) / 2 + (fullest - usual) / interval
        samples = batch_size_of(self.cfg) * (self.gpus if self.cfg.dataset.replicate else 1)
        return float(samples * (taken / self._taken + self._loading.flops / self.per_gpu))

    @cached_property
    def _fullest(self) -> Ledger:
        return self._step(updates=0 if hasattr(self.meta_setup.solver, "interval") else 1)

    @cached_property
    def _loading(self) -> Ledger:
        with self._mode, torch.no_grad(), self._tally, self._tally.apart() as ledger:
            self.meta_setup.load(self.per_gpu)
        return ledger

    def _step(self, updates: int, last: bool = False) -> Ledger:
        """Trace a step as if after `updates` updates, without the optimizer's own arithmetic."""
        flops = 0

        def before(optimizer: Any, *_: Any) -> None:
            nonlocal flops
            flops = ledger.flops
            ledger.mark((p.grad for g in optimizer.param_groups for p in g["params"]), "gradients")

        def after(optimizer: Any, *_: Any) -> None:
            ledger.flops = flops
            ledger.mark(_slots(optimizer), "optimizer")

        with self._mode, self._tally, self._tally.apart() as ledger, ExitStack() as hooks:
            for learner in self._learners.values():
                learner.updates = updates
                hooks.enter_context(learner.optimizer.register_step_pre_hook(before))
                hooks.enter_context(learner.optimizer.register_step_post_hook(after))
            self.meta_setup.solver.step(self.meta_setup.data, _Fixed(last, self._asked))
        return ledger


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _slots(optimizer: Any) -> Iterator[Tensor]:
    return (t for own in optimizer.state.values() for t in own.values() if isinstance(t, Tensor))


def _nbytes(tensors: Iterable[Tensor]) -> float:
    """The bytes of some tensors, counting each storage once: roles may share frozen weights."""
    storages = {id(storage := t.untyped_storage()): storage for t in tensors}
    return sum(storage.nbytes() for storage in storages.values())


def _blocks(module: nn.Module) -> list[nn.Module]:
    """A module's shardable blocks. A model that every rank holds whole has none."""
    return [u for m in module.modules() if isinstance(m, Network) for u in m.repeated_blocks()]


def _in_flight(module: nn.Module) -> tuple[float, float]:
    """The bytes of weights, and of gradients, that FSDP holds whole at one time."""

    def most(copies: int, trained: bool) -> float:
        whole, *blocks = (
            _nbytes(p for p in each.parameters() if p.requires_grad or not trained)
            for each in (module, *_blocks(module))
        )
        return whole - sum(blocks) + copies * max(blocks)

    return most(_GATHERED_BLOCKS, trained=False), most(2, trained=True)
