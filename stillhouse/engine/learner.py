"""A module with all that trains it. The only place that accumulates gradients and steps."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.optim import Optimizer

from ..base.rng import Rng
from ..data.batch import FILLER, Batch
from ..models.weights import whole
from ..optim.ema import EMA
from ..optim.muon import Muon
from ..optim.schedules import Schedule
from .offload import step_from_host
from .usage import ShardedUsage
from .world import World

Metrics = dict[str, Tensor | float]  # tensors stay on the device until a line is logged
M = TypeVar("M", bound=nn.Module)
B = TypeVar("B", bound=Batch)

MAX_SKIPPED = 10

# What D-Adaptation learns, and keeps among its hyperparameters.
_ADAPTED = ("d", "k", "numerator_weighted")


@dataclass(frozen=True)
class Loss:
    """A sum over `count` items. An update descends all the sums over all the counts."""

    total: Tensor
    count: int
    terms: dict[str, Tensor] = field(default_factory=dict)  # other sums, only logged
    output: Any = None  # handed back by `Learner.update`, for reuse

    @classmethod
    def from_mean(cls, mean: Tensor, count: int, output: Any = None, **terms: Tensor) -> "Loss":
        sums = {name: term.detach() * count for name, term in terms.items()}
        return cls(mean * count, count, sums, output)


@dataclass(frozen=True)
class Update:
    metrics: Metrics
    outputs: list[Any]  # each micro-batch's `Loss.output`

    def named(self, role: str) -> Metrics:
        return {f"{role}_{key}": value for key, value in self.metrics.items()}


def precision(device: torch.device, autocast: bool) -> AbstractContextManager[Any]:
    # The cache would hand a pass with gradients the detached casts of an earlier pass without.
    return torch.autocast(device.type, torch.bfloat16, enabled=autocast, cache_enabled=False)


class Learner(Generic[M]):
    def __init__(
        self,
        module: M,
        optimizer: Optimizer,
        world: World,
        schedule: Schedule | None = None,
        ema: EMA | None = None,
        max_norm: float = 0.0,
        autocast: bool = False,
        offload: bool = False,  # the optimizer's moments wait on the host
    ) -> None:
        self.module, self.optimizer, self.world = module, optimizer, world
        self.schedule, self.ema, self.max_norm, self.autocast = schedule, ema, max_norm, autocast
        self.offload = offload
        self.parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self._usage = ShardedUsage(module) if isinstance(module, FSDPModule) else None
        self.updates = 0
        self.extras: dict[str, Tensor] = {}  # a solver's own state, to be saved with this
        # Non-finite gradients: in a row (it stays once at MAX_SKIPPED), and since last reported.
        self.skipped, self.unreported = (torch.zeros((), device=world.device) for _ in range(2))

    def precision(self) -> AbstractContextManager[Any]:
        return precision(self.world.device, self.autocast)

    def update(self, loss_fn: Callable[[B, Rng], Loss], batches: Sequence[B], rng: Rng) -> Update:
        """Take one optimizer step on this rank's micro-batches. A non-finite gradient skips it."""
        self.optimizer.zero_grad()  # another learner's loss may have passed through
        if self._usage:
            self._usage.used.clear()
        sums, count, outputs = [], 0, []
        for batch in batches:
            if isinstance(self.module, FSDPModule):
                # Each micro-batch's gradients are sharded at once: whole, they may not fit.
                self.module.set_requires_all_reduce(batch is batches[-1])
            with self.precision():
                loss = loss_fn(batch, rng.at(batch.rows))
            if batch.rows is FILLER:
                loss = Loss.from_mean(loss.total, 0, loss.output, **loss.terms)
            loss.total.backward()
            sums.append(torch.stack([loss.total.detach(), *loss.terms.values()]).float())
            count += loss.count
            outputs.append(loss.output)

        totals, divisor = torch.stack(sums).sum(dim=0), self.skipped.new_full((), count)
        grads, sharded = self._gradients(), isinstance(self.module, FSDPModule)
        self.world.sum_([totals, divisor] if sharded else [totals, divisor, *grads])
        metrics: Metrics = dict(zip(["loss", *loss.terms], totals / divisor, strict=True))
        if sharded:
            divisor = divisor / self.world.size  # FSDP has taken the mean over the ranks

        norm = whole(nn.utils.get_total_norm(grads)) / divisor
        if self.max_norm:
            divisor = divisor * (norm / self.max_norm).clamp_min(1)
        metrics |= {"grad_norm": norm, "lr": self.optimizer.param_groups[0]["lr"]}
        self._step(grads, divisor, skip=(~norm.isfinite()).float())
        self.optimizer.zero_grad()  # so that no two learners hold gradients at once
        return Update(metrics, outputs)

    def _gradients(self) -> list[Tensor]:
        """The gradients of the parameters that any rank has used. Ours may be zeros."""
        parameters = self.parameters.values()
        used = [p.grad is not None for p in parameters]
        if self._usage:
            used = [name in self._usage.used for name in self.parameters]
        for parameter, anywhere in zip(parameters, self.world.maximum(used), strict=True):
            if not anywhere:
                parameter.grad = None
            elif parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return [p.grad for p in parameters if p.grad is not None]

    def _step(self, grads: list[Tensor], divisor: Tensor, skip: Tensor) -> None:
        if self.optimizer.defaults.get("fused"):
            # The kernel's inputs for loss scaling: it divides, or skips, without the host looking.
            vars(self.optimizer).update(grad_scale=divisor, found_inf=skip)
            if self.offload:
                step_from_host(self.optimizer)
            else:
                self.optimizer.step()
        elif isinstance(self.optimizer, Muon) and not skip.is_cpu:
            torch._foreach_div_(grads, divisor)
            self.optimizer.step(skip=skip.bool())
        elif not skip:
            torch._foreach_div_(grads, float(divisor))
            self.optimizer.step()
        self.skipped.add_(1).mul_(torch.where(self.skipped > MAX_SKIPPED, 1, skip))
        self.skipped.clamp_max_(MAX_SKIPPED)
        self.unreported.add_(skip)
        self.updates += 1
        if self.schedule:
            self.schedule.step()
        if self.ema:
            self.ema.step()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Let another learner's loss pass through this module, with no weight gradients."""
        for parameter in self.parameters.values():
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in self.parameters.values():
                parameter.requires_grad_(True)

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Gather a sharded module once and keep it whole, for a sampler's many small passes."""
        blocks = [each for each in self.module.modules() if isinstance(each, FSDPModule)]
        for block in blocks:
            block.set_reshard_after_forward(False, recurse=False)
        try:
            yield
        finally:
            for block in blocks:
                block.set_reshard_after_forward(True, recurse=False)
                block.reshard()

    @property
    def has_average(self) -> bool:
        return self.ema is not None and self.ema.count > 0

    @contextmanager
    def for_inference(self) -> Iterator[None]:
        """Switch to evaluation mode, with the EMA's weights if there are any."""
        self.module.eval()
        try:
            with self.ema.applied() if self.ema else nullcontext():
                yield
        finally:
            self.module.train()

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors of the training state: loading into them restores it."""
        state = {f"model/{key}": value for key, value in self.module.state_dict().items()}
        state |= {f"optimizer/{k}": v for k, v in self._slots() if isinstance(v, Tensor)}
        for name, averages in self.ema.state.items() if self.ema else ():
            state |= {f"ema/{name}/{key}": value for key, value in averages.items()}
        state |= {f"extra/{name}": tensor for name, tensor in self.extras.items()}
        return state | {"skipped": self.skipped}

    def counters(self) -> dict[str, Any]:
        """The rest of the training state, for JSON. Hyperparameters come from the config."""
        first_group = self.optimizer.param_groups[0]
        return {
            "updates": self.updates,
            "slots": {k: v for k, v in self._slots() if not isinstance(v, Tensor)},
            "adapted": {key: first_group[key] for key in _ADAPTED if key in first_group},
            "ema": {"steps": self.ema.steps, "count": self.ema.count} if self.ema else None,
        }

    def restore(self, counters: dict[str, Any], saved_tensors: Collection[str]) -> None:
        """Take saved counters, and make room in `tensors` for the optimizer's lazy state."""
        self.updates = counters["updates"]
        if self.schedule:
            self.schedule.seek(self.updates)
        if self.ema and counters["ema"]:
            self.ema.steps, self.ema.count = counters["ema"]["steps"], counters["ema"]["count"]
        for group in self.optimizer.param_groups:
            group.update(counters["adapted"])
        slots = {k.removeprefix("optimizer/"): None for k in saved_tensors if "optimizer/" in k}
        for key, value in (slots | counters["slots"]).items():
            name, slot = key.rsplit("/", 1)
            if (parameter := self.parameters.get(name)) is None:
                continue  # the checkpoint's reader reports what finds no place
            if value is None and slot == "step":
                on_device = self.optimizer.defaults.get("fused")
                value = torch.zeros((), device=self.world.device if on_device else "cpu")
            elif value is None:
                value = torch.zeros_like(parameter, device="cpu" if self.offload else None)
            self.optimizer.state[parameter][slot] = value

    def _slots(self) -> Iterator[tuple[str, Any]]:
        for name, parameter in self.parameters.items():
            for slot, value in self.optimizer.state.get(parameter, {}).items():
                yield f"{name}/{slot}", value
