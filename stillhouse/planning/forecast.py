"""Predicts one GPU's memory and FLOPs in an update."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..base.errors import UserError
from ..builders.layout import batch_shares, with_sequence_fitted
from ..builders.optim import DADAM_UNSHARDED, check_offload
from ..config.audio_schema import AudioRun
from ..config.compose import Composed
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import FSDPConfig, OffloadConfig
from ..engine.sharding import Layout
from ..engine.transforms import autocast_layers
from ..models.base import Network
from ..models.experts import TwoExperts
from ..models.sequence import sequence_sizes
from .trace import Trace, blocks_of, slots

GB = 1e9
GPUS_PER_NODE = 8
_GATHERED_BLOCKS = 3  # one at work, the next, and the message that brings it


@dataclass(frozen=True)
class Role:
    parameters: int
    trained: int


@dataclass(frozen=True)
class Memory:
    """Bytes on one GPU. Gradients, activations and encoders do not reach their most at once."""

    weights: float
    gradients: float
    optimizer: float
    ema: float
    activations: float
    encoders: float
    peak: float


def batch_size_of(cfg: Any) -> int:
    return int((cfg.dataset.of("train") if isinstance(cfg, AudioRun) else cfg.dataset).batch_size)


class Forecast:
    """A prediction of a run's memory and FLOPs.

    It takes the busiest rank's real step, unsharded, on two of its micro-batches at most. The step
    of an earlier forecast, `like`, serves again if the two differ only in where tensors are.
    """

    def __init__(
        self, run: Composed, gpus: int, memory_gb: float = 80, like: "Forecast | None" = None
    ) -> None:
        cfg: Any = (run := with_sequence_fitted(run, gpus)).cfg
        self.cfg, self.gpus, batch_size = cfg, gpus, batch_size_of(cfg)
        self.memory_gb, node = memory_gb, gpus if gpus % GPUS_PER_NODE else GPUS_PER_NODE
        layout = Layout(gpus, node, memory_gb * GB, cfg.fsdp.shard_size if cfg.fsdp.use else 1)
        if gpus % (cfg.fsdp.shard_size or 1) and cfg.fsdp.use and gpus > 1:
            raise UserError(f"fsdp.shard_size={cfg.fsdp.shard_size} must divide --gpus {gpus}.")
        sharded = 1 not in (gpus, layout.shard_size)
        if sharded and cfg.optim.optimizer == "dadam" and hasattr(cfg, "lora"):
            raise UserError(DADAM_UNSHARDED)
        self.per_gpu = math.ceil(batch_size / batch_shares(cfg, gpus))
        self.micro_batch = math.ceil(self.per_gpu / cfg.optim.accumulate)
        self._taken = self.micro_batch * (passes := min(cfg.optim.accumulate, 2))
        dataset = replace(cfg.dataset, batch_size=self._taken)
        if isinstance(cfg, AudioRun):
            dataset = replace(dataset, train=dataset.train | {"batch_size": self._taken})
        optim = replace(cfg.optim, accumulate=passes, ema=replace(cfg.optim.ema, device=None))
        own = replace(cfg, dataset=dataset, optim=optim, compile=False, execute_only=None)
        own = replace(own, fsdp=FSDPConfig(False, None), offload=OffloadConfig(False, False, False))
        settings = own, self.per_gpu, cfg.offload.activations and bool(cfg.activation_checkpointing)
        same = like and like._trace.settings == settings
        self._trace: Trace = like._trace if like and same else Trace(run, *settings)
        self.meta_setup = self._trace.meta_setup
        self._learners, self._modules = self._trace.learners, self._trace.modules
        for learner in self._learners.values() if cfg.offload.optimizer else ():
            check_offload(learner.optimizer)
        # By role, the GPUs that share one copy.
        self.shards = {r: layout.shards(m) if blocks_of(m) else 1 for r, m in self._modules.items()}

    @property
    def roles(self) -> dict[str, Role]:
        return {
            role: Role(
                sum(p.numel() for p in module.parameters()),
                sum(p.numel() for p in module.parameters() if p.requires_grad),
            )
            for role, module in self._modules.items()
        }

    @property
    def is_sparse(self) -> bool:
        return any(getattr(m, "sparsity", None) is not None for m in self._modules.values())

    @property
    def sequence_sizes(self) -> list[int]:
        """The values of `parallel.sequence` that all roles take, on the GPUs of one node."""
        sizes = (n for n in range(1, GPUS_PER_NODE + 1) if self.gpus % n == 0)
        return [n for n in sizes if all(n in sequence_sizes(m) for m in self._modules.values())]

    @property
    def can_offload_optimizers(self) -> bool:
        return all(isinstance(each.optimizer, torch.optim.Adam) for each in self._learners.values())

    @property
    def memory(self) -> Memory:
        return self._memory[0]

    @property
    def peaks(self) -> tuple[float, float]:
        """The peak of an update, and that of a text encoder's visit between two."""
        return self._memory[1]

    @cached_property
    def host(self) -> dict[str, float]:
        """The bytes that each GPU's process keeps in the host's memory, by what they hold."""
        cfg, encoders = self.cfg, self.meta_setup.encoders
        held = {
            "weights": self._weights(on_host=True),
            "optimizer": self._optimizer * cfg.offload.optimizer,
            "EMA": self._ema * (cfg.optim.ema.device == "cpu"),
            "activations": self._trace.fullest.peak(host=1),
        }
        held |= {name: each.nbytes for name, each in encoders.items() if each.on_host}
        return {name: nbytes for name, nbytes in held.items() if nbytes}

    @property
    def checkpoint(self) -> tuple[float, float]:
        """The host's bytes that a save copies: in each process, and in the first alone."""
        own = {role: each.module.state_dict().values() for role, each in self._learners.items()}
        shards = sum(_nbytes(tensors) / self.shards[role] for role, tensors in own.items())
        return shards + self._optimizer + self._ema, _nbytes(next(iter(own.values())))

    @cached_property
    def _memory(self) -> tuple[Memory, tuple[float, float]]:
        cfg, steps, encoders = self.cfg, self._trace.fullest, self.meta_setup.encoders.values()
        sharded = [m for role, m in self._modules.items() if self.shards[role] > 1]
        flights = (_in_flight(module, cfg.autocast) for module in sharded)
        gathered, reduced = map(max, zip((0, 0), *flights, strict=True))
        fetched = max((_nbytes(block.parameters()) for block in self._offloaded), default=0)
        weights, passing = self._weights(on_host=False), max(gathered, fetched)
        optimizer = self._optimizer
        if cfg.offload.optimizer:  # the two moments of one parameter
            optimizer = 2 * max(
                p.nbytes / self.shards[role]
                for role, learner in self._learners.items()
                for p in learner.parameters.values()
            )
        ema = 0 if cfg.optim.ema.device == "cpu" else self._ema
        staying = sum(each.nbytes for each in encoders if not each.on_host)
        visiting = sum(each.nbytes for each in encoders if each.on_host)

        gradients = {f"{role} gradients": 1 / self.shards[role] for role in self._learners}
        loading, held = self._trace.loading.peak(activations=1), weights + optimizer + ema + staying
        both = max(steps.peak(activations=1, **gradients) + reduced, loading)
        peaks = held + passing + both, held + visiting
        memory = Memory(
            weights + passing,
            steps.peak(**gradients) + reduced,
            optimizer,
            ema,
            max(steps.peak(activations=1), loading),
            staying + visiting,
            max(peaks),
        )
        return memory, peaks

    @cached_property
    def _offloaded(self) -> list[nn.Module]:
        """The frozen blocks that wait on the host: those with no weights that another role has."""
        if not (self.cfg.offload.frozen and isinstance(self.cfg, DenoiserRun)):
            return []
        ours = {_storage(p) for each in self._learners.values() for p in each.module.parameters()}
        blocks = (
            block for module in self.meta_setup.frozen.values() for block in blocks_of(module)
        )
        return [block for block in blocks if ours.isdisjoint(map(_storage, block.parameters()))]

    def _weights(self, on_host: bool) -> float:
        """One GPU's share of all roles' tensors, either those on the host or the others."""
        hosted = {_storage(p) for block in self._offloaded for p in block.parameters()}
        shares = {
            _storage(t): t.untyped_storage().nbytes() / shards
            for role, module in self._modules.items()
            for tensors, shards in ((module.parameters(), self.shards[role]), (module.buffers(), 1))
            for t in tensors
        }
        return sum(nbytes for key, nbytes in shares.items() if (key in hosted) == on_host)

    @property
    def _optimizer(self) -> float:
        assert self._trace.fullest  # whose step makes the optimizers' state
        learners = self._learners.items()
        return sum(
            _nbytes(slots(each.optimizer)) * _trained_experts(each.module) / self.shards[role]
            for role, each in learners
        )

    @property
    def _ema(self) -> float:
        return sum(
            _nbytes(averages.values()) / self.shards[role]
            for role, each in self._learners.items()
            for averages in (each.ema.state.values() if each.ema else ())
        )

    @cached_property
    def flops(self) -> float:
        """FLOPs per update on all GPUs, averaged over the kinds of update and a rollout's exits."""
        interval, first = getattr(self.meta_setup.solver, "interval", 1), self._trace.first.flops
        usual = self._trace.step(updates=1).flops if interval > 1 else first
        longest = (
            self._trace.step(updates=1, last=True).flops
            if max([1, *self._trace.asked]) > 1
            else usual
        )
        taken = (usual + longest) / 2 + (first - usual) / interval
        # Counted once for each GPU that works on them.
        samples = batch_size_of(self.cfg) * self.gpus // batch_shares(self.cfg, self.gpus)
        return float(samples * (taken / self._taken + self._trace.loading.flops / self.per_gpu))


def _trained_experts(module: nn.Module) -> int:
    """The number of experts that get an optimizer's state. A traced step reaches only one."""
    return next((len(m.trained) for m in module.modules() if isinstance(m, TwoExperts)), 1)


def _storage(tensor: Tensor) -> int:
    return id(tensor.untyped_storage())


def _nbytes(tensors: Iterable[Tensor]) -> float:
    """The bytes of some tensors, counting each storage once: roles may share frozen weights."""
    storages = {id(storage := t.untyped_storage()): storage for t in tensors}
    return sum(storage.nbytes() for storage in storages.values())


def _in_flight(module: nn.Module, autocast: bool) -> tuple[float, float]:
    """The bytes of weights, and of gradients, that FSDP holds whole at one time."""
    networks = (m for m in module.modules() if isinstance(m, Network) and autocast)
    rounded = {p for net in networks for layer in autocast_layers(net) for p in layer.parameters()}
    blocks = [set(block.parameters()) for block in blocks_of(module)]
    root = set(module.parameters()).difference(*blocks)
    gathered = (sum(2 * p.numel() if p in rounded else p.nbytes for p in own) for own in blocks)
    reduced = [_nbytes(p for p in own if p.requires_grad) for own in (root, *blocks)]
    return _nbytes(root) + _GATHERED_BLOCKS * max(gathered), reduced[0] + 2 * max(reduced[1:])
