"""Collects each update's metrics, and reads them from the device only when asked."""

import math
from typing import Any

import torch
from torch import Tensor

from .learner import Metrics


class Meter:
    def __init__(self) -> None:
        self._pending: list[tuple[str, Tensor | float]] = []
        self._latest: dict[str, float] = {}
        self._sums: dict[str, tuple[float, int]] = {}

    def add(self, metrics: Metrics) -> None:
        self._pending += metrics.items()

    def take_latest(self) -> dict[str, float]:
        """Each metric's newest value since the last call. Some learners rest in some updates."""
        self._read()
        latest, self._latest = self._latest, {}
        return latest

    def take_means(self) -> dict[str, float]:
        """Each metric's mean over its finite values since the last call."""
        self._read()
        sums, self._sums = self._sums, {}
        return {key: total / count for key, (total, count) in sums.items()}

    def state(self) -> dict[str, Any]:
        self._read()
        return {"latest": self._latest, "sums": self._sums}

    def restore(self, state: dict[str, Any]) -> None:
        self._latest, self._sums = state["latest"], state["sums"]

    def _read(self) -> None:
        tensors = [value for _, value in self._pending if isinstance(value, Tensor)]
        numbers = iter(torch.stack(tensors).tolist() if tensors else ())
        for key, value in self._pending:
            self._latest[key] = number = next(numbers) if isinstance(value, Tensor) else value
            if math.isfinite(number):
                total, count = self._sums.get(key, (0.0, 0))
                self._sums[key] = (total + number, count + 1)
        self._pending = []
