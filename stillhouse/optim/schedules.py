"""Learning rates as closed forms of n, the number of completed updates.

With no state but n, a schedule resumes exactly and stretches when a run is extended.
"""

import math
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..base.schema import Count, Fraction, Natural, NonNegative, Positive


class Curve(Protocol):
    def __call__(self, lr: float, n: int, total: int) -> float: ...


@dataclass(frozen=True)
class Step:
    step_size: Count
    gamma: Positive

    def __call__(self, lr: float, n: int, total: int) -> float:
        return lr * self.gamma ** (n // self.step_size)


@dataclass(frozen=True)
class Exponential:
    lr_decay: Positive

    def __call__(self, lr: float, n: int, total: int) -> float:
        return lr * self.lr_decay**n


@dataclass(frozen=True)
class Cosine:
    warmup: Natural
    lr_min_ratio: Fraction
    cycle_length: Positive

    def __call__(self, lr: float, n: int, total: int) -> float:
        if n < self.warmup:
            return lr * n / self.warmup
        if n > total:
            return lr * self.lr_min_ratio
        s = (n - self.warmup) / max(total - self.warmup, 1)
        wave = (1 + math.cos(math.pi * s / self.cycle_length)) / 2
        return lr * (self.lr_min_ratio + (1 - self.lr_min_ratio) * wave)


@dataclass(frozen=True)
class PolynomialDecay:
    warmup: Natural
    zero_lr_warmup_steps: Natural
    end_lr: NonNegative
    power: Positive

    def __call__(self, lr: float, n: int, total: int) -> float:
        idle = self.zero_lr_warmup_steps
        start = idle + self.warmup
        if idle and n <= idle:
            return 0.0
        if self.warmup and n <= start:
            return lr * (n - idle) / self.warmup
        if n >= total:
            return self.end_lr
        left = 1 - (n - start) / (total - start)
        return self.end_lr + (lr - self.end_lr) * math.pow(left, self.power)


@dataclass(frozen=True)
class LinearWarmup:
    warmup: Natural
    warmup_init_lr: NonNegative

    def __call__(self, lr: float, n: int, total: int) -> float:
        if n >= self.warmup:
            return lr
        return self.warmup_init_lr + n * (lr - self.warmup_init_lr) / self.warmup


@dataclass(frozen=True)
class InverseSqrt(LinearWarmup):
    def __call__(self, lr: float, n: int, total: int) -> float:
        peak = max(self.warmup, 1)  # with no warm-up, the first update is the peak
        return super().__call__(lr, n + 1, total) * math.sqrt(peak / max(n + 1, peak))


class Schedule(LRScheduler):
    def __init__(self, optimizer: Optimizer, curve: Curve, total_updates: int) -> None:
        self.curve, self.total_updates = curve, total_updates
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        return [self.curve(float(lr), self.last_epoch, self.total_updates) for lr in self.base_lrs]

    def seek(self, n: int) -> None:
        self.last_epoch = n
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = lr

    def step(self, epoch: int | None = None) -> None:
        self.seek(self.last_epoch + 1 if epoch is None else epoch)

    def state_dict(self) -> dict[str, int]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.seek(state_dict["last_epoch"])
