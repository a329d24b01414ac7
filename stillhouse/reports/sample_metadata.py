"""The metadata stored beside samples: their captions, and what each cost to make."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from ..base import files, reading
from ..base.schema import parse, plain

FORMAT_VERSION = 1


@dataclass
class Cost:
    steps: int | None = None  # of its sampler
    seconds: float = 0.0
    samples: int = 0

    @property
    def each_s(self) -> float | None:
        return self.seconds / self.samples if self.samples else None


@dataclass(frozen=True)
class SampleMetadata:
    format_version: int = FORMAT_VERSION
    captions: tuple[str, ...] = ()  # of a sheet's rows
    costs: dict[str, Cost] = field(default_factory=dict)  # by role; the trained model is the last
    key: str = ""  # all that determines samples which are made only once

    @contextmanager
    def timing(
        self, role: str, samples: int, device: torch.device, steps: int | None = None
    ) -> Iterator[None]:
        cost, began = self.costs.setdefault(role, Cost(steps)), _now(device)
        yield
        cost.seconds, cost.samples = cost.seconds + _now(device) - began, cost.samples + samples

    def write(self, stem: Path, captions: Sequence[str] = ()) -> None:
        files.write_json(stem.with_suffix(".json"), plain(replace(self, captions=tuple(captions))))


def read_metadata(stem: Path) -> SampleMetadata:
    """Read the metadata of the samples at `stem`; empty if there is none."""
    if not (path := stem.with_suffix(".json")).is_file():
        return SampleMetadata()
    reading.check_version(path, data := reading.read_json(path), FORMAT_VERSION)
    return parse(SampleMetadata, data, f"{path}:")


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
