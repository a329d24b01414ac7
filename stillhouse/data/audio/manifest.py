"""AudioCraft's manifests: a JSON object for each recording, one to a line."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...base.errors import UserError
from ..rows import column_name
from ..tables import json_lines
from .files import read_audio

MANIFESTS = ("data.jsonl", "data.jsonl.gz")


@dataclass(frozen=True, slots=True)
class Recording:
    path: str
    duration: float  # seconds
    sample_rate: int
    amplitude: float | None = None
    weight: float | None = None
    info_path: str | None = None  # its sidecar, as archive.zip:member
    description: str | list[str] | None = field(default=None, kw_only=True)  # from a table

    def read(self, start_s: float, duration_s: float | None) -> tuple[Tensor, int]:
        return read_audio(Path(self.path), start_s, duration_s)

    def _part(
        self, wav: np.ndarray, start_s: float, duration_s: float | None
    ) -> tuple[Tensor, int]:
        """Cut the part that `read` should return from mono samples that were generated whole."""
        first = round(start_s * self.sample_rate)
        last = None if duration_s is None else first + round(duration_s * self.sample_rate)
        return torch.tensor(wav[None, first:last], dtype=torch.float32), self.sample_rate

    def identity(self) -> object:
        """What tells this recording from others and from its own earlier versions, for a cache."""
        if not (path := Path(self.path)).exists():  # a generated one has no file
            return self.path
        return str(path.resolve()), (stat := path.stat()).st_size, stat.st_mtime_ns

    def notes(self) -> dict[str, Any] | None:
        """The metadata of a built-in recording, which takes the place of a sidecar."""
        return None


def manifest_in(folder: Path) -> Path | None:
    return next((folder / name for name in MANIFESTS if (folder / name).is_file()), None)


def read_manifest(path: Path) -> list[Recording]:
    """Read a manifest's recordings.

    A relative path is from the working folder, as in AudioCraft, or else from the manifest's.
    """
    recordings = [_recording(row, where, path.parent) for where, row in json_lines(path)]
    if not recordings:
        raise UserError(f"{path} lists no recording.")
    return recordings


def _recording(record: Any, where: str, folder: Path) -> Recording:
    row = {column_name(k): v for k, v in record.items()} if isinstance(record, dict) else {}
    if not isinstance(name := row.get("path"), str):
        raise UserError(f"{where} needs a path, a duration and a sample_rate.")

    def number(key: str, optional: bool = False) -> Any:
        if (value := row.get(key)) is None and optional:
            return None
        try:
            if 0 <= float(str(value)) < math.inf:
                return float(str(value))
        except ValueError:
            pass
        raise UserError(f"{where}: {key} must be a number of at least 0, not {value!r:.60}.")

    if not Path(name).is_absolute() and not Path(name).exists() and (folder / name).exists():
        name = str(folder / name)
    info_path = row.get("info_path")
    return Recording(
        *(name, number("duration"), int(number("sample_rate"))),
        *(number("amplitude", optional=True), number("weight", optional=True)),
        None if info_path is None else str(info_path),
        description=text if isinstance(text := row.get("description"), str | list) else None,
    )
