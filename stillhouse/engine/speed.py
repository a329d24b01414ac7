"""How fast a run goes, how much memory it takes, and where its time is spent."""

import logging
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from ..base import files

logger = logging.getLogger(__name__)


def peak_memory_gb(device: torch.device) -> float:
    """Peak memory so far: tensors on a GPU, the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


class Speedometer:
    """Measures throughput. Read it after the metrics, which synchronise the device."""

    def __init__(self, step: int, batch_size: float, device: torch.device) -> None:
        self.batch_size, self.device = batch_size, device
        self._step, self._began = step, time.monotonic()

    def take(self, step: int) -> dict[str, float]:
        """Throughput since the last reading, including loading and logging, and peak memory."""
        now = time.monotonic()
        rate = (step - self._step) / max(now - self._began, 1e-9)
        self._step, self._began = step, now
        memory = peak_memory_gb(self.device)
        return {"samples_per_s": rate * self.batch_size, "peak_memory_gb": memory}


class Profiler:
    """Traces some updates into a file that Perfetto and Chrome open."""

    def __init__(self, steps: range, path: Path, device: torch.device) -> None:
        self.steps, self.path = steps, path
        self._activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (
            device.type == "cuda"
        )
        self._trace: profile | None = None

    @contextmanager
    def watching(self, step: int) -> Iterator[None]:
        if step not in self.steps:
            yield
            return
        if self._trace is None:
            self._trace = profile(activities=self._activities, record_shapes=True)
            self._trace.start()
        with record_function(f"update {step}"):
            yield
        if step == self.steps[-1]:
            self.close()

    def close(self) -> None:
        trace, self._trace = self._trace, None
        if trace:
            trace.stop()
            self.path.parent.mkdir(exist_ok=True)
            with files.replacing(self.path) as partial:
                trace.export_chrome_trace(str(partial))
            logger.info("The profiler's trace is %s", self.path)
