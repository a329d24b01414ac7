"""A cache of a teacher's trajectories: a folder with a file for each, then a marker."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..base import files
from ..base.condition import Condition
from ..base.tensors import write_tensors
from .batch import Dataset, Rows
from .buckets import Buckets
from .conditions import read_condition, tensors_of
from .shards import open_shard

FORMAT_VERSION = 1
MARKER = "complete.json"


class Trajectories(Dataset):
    """Cached trajectories, each [K + 1, ...]: the states at K levels, then the clean sample.

    A causal teacher's have one more entry: the real clip whose past each chunk followed.
    """

    latent = True

    def __init__(self, folder: Path, count: int, buckets: Buckets | None = None) -> None:
        """Open a cache. `buckets` has the shapes of the clean samples, in sorted order."""
        self.folder, self.count, self.buckets = folder, count, buckets

    def __len__(self) -> int:
        return self.count

    def read(self, indices: list[int]) -> Rows:
        states, texts = [], []
        for index in indices:
            with open_shard(self._path(index), "the same command") as file:
                states.append(file.get_tensor("states").clone())
                texts.append(read_condition(file, "text"))
        return Rows(torch.stack(states), Condition.cat(texts))

    def batches(self, size: int) -> list[range]:
        """Cut the trajectories into batches of one shape, of at most `size`."""
        spans = [range(self.count)]
        if self.buckets:
            spans = [range(own[0], own[-1] + 1) for own in self.buckets.members().values()]
        return [span[start : start + size] for span in spans for start in range(0, len(span), size)]

    def missing(self) -> set[int]:
        names = {path.name for path in self.folder.glob("*")}
        return {index for index in range(self.count) if self._path(index).name not in names}

    def write(self, index: int, states: Tensor, sigmas: Tensor, cond: Condition) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        tensors = {"states": states, "sigmas": sigmas}
        copies = {name: t.to("cpu", copy=True).contiguous() for name, t in tensors.items()}
        write_tensors(copies | tensors_of(cond, "text"), self._path(index), {})

    def finish(self, origin: dict[str, Any]) -> None:
        marker = {"format_version": FORMAT_VERSION, "count": self.count, **origin}
        files.write_json(self.folder / MARKER, marker)

    def _path(self, index: int) -> Path:
        return self.folder / f"{index:07d}.safetensors"
