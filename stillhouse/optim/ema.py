"""An exponential moving average of the weights of several modules."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class EMA:
    """Averages floating parameters and persistent buffers, in float32 or better.

    Call `step` after each update. Averaging begins, from the weights of that moment, after `start`
    calls, and then takes every `period`-th. With `unbias`, the weights it began from get no share.
    """

    def __init__(
        self,
        modules: Mapping[str, nn.Module] | nn.ModuleDict,
        decay: float,
        unbias: bool = True,
        start: int = 0,
        period: int = 1,
        device: torch.device | None = None,
    ) -> None:
        self.modules = dict(modules.items())
        self.decay, self.unbias, self.start, self.period = decay, unbias, start, period
        self.steps = 0
        self.count = 0.0  # the sum of the terms' decayed weights
        self.state: dict[str, dict[str, Tensor]] = {name: {} for name in self.modules}
        for name, key, live in self._live():
            dtype = torch.promote_types(live.dtype, torch.float32)
            self.state[name][key] = live.to(device or live.device, dtype, copy=True)

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        since = self.steps - self.start
        if since < 0 or since % self.period:
            return
        weight = 1.0
        if since > 0:
            self.count = self.decay * self.count + 1
            weight = 1 / self.count if self.unbias else 1 - self.decay
        kinds: dict[type, tuple[list[Tensor], list[Tensor]]] = {}  # buffers are never sharded
        for name, key, live in self._live():
            averages, lives = kinds.setdefault(type(live), ([], []))
            averages.append(self.state[name][key])
            lives.append(live.to(averages[-1].device, averages[-1].dtype))
        for averages, lives in kinds.values():
            torch._foreach_lerp_(averages, lives, weight)

    def restart(self) -> None:
        """Reset the average to the current weights."""
        for name, key, live in self._live():
            self.state[name][key].copy_(live)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the average into the modules for a while, unless it holds nothing yet."""
        lives = list(self._live()) if self.count else []
        backups = [live.to(self.state[name][key].device, copy=True) for name, key, live in lives]
        for name, key, live in lives:
            live.copy_(self.state[name][key].to(live.device))
        try:
            yield
        finally:
            for (_, _, live), backup in zip(lives, backups, strict=True):
                live.copy_(backup.to(live.device))

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state, "count": self.count, "steps": self.steps}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.count, self.steps = saved["count"], saved["steps"]
        for name, averages in self.state.items():
            for key, average in averages.items():
                average.copy_(saved["state"][name][key])

    def _live(self) -> Iterator[tuple[str, str, Tensor]]:
        """Yield (module, key, tensor) for each averaged tensor, and tied weights only once."""
        seen = set()
        for name, module in self.modules.items():
            for key, tensor in module.state_dict(keep_vars=True).items():
                if tensor.is_floating_point() and tensor not in seen:
                    seen.add(tensor)
                    yield name, key, tensor.detach()
