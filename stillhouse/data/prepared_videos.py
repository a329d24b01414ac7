"""The folder that `stillhouse prepare videos` writes: `dataset.json`, and numbered shards.

Each shard stands for a fixed stretch of the source, so that separate jobs can write them.
"""

import bisect
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from ..base import files
from ..base.condition import Condition
from ..base.errors import UserError
from ..base.links import Link
from ..base.schema import Count, Positive
from .batch import Dataset, Rows
from .conditions import read_condition
from .prepared import NULL, read_index, read_metadata, shard_path
from .shards import open_shard

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class VideoIndex:
    format_version: int = FORMAT_VERSION
    kind: Literal["videos"] = "videos"
    source: str  # a fingerprint of the files and captions that it is made from
    size: tuple[Count, Count, Count] | None  # frames, height and width; None for prompts alone
    fps: Positive | None
    pad: bool
    encoders: Link | None  # if set, the shards hold latents and embedded texts
    negative_prompt: str | None
    shards: Count


class PreparedVideos(Dataset):
    """Prepared videos. A shard holds `clip.ROW`, as latents or pixels, and any `text.ROW`."""

    def __init__(self, folder: Path, frames: int | None = None) -> None:
        """Open a folder. Clips are cut to their first `frames`, be those latents or pixels."""
        self.folder, self.index = folder, read_index(folder, VideoIndex)
        self.paths = [shard_path(folder, number) for number in range(self.index.shards)]
        needed = [*self.paths, *[folder / NULL] * bool(self.index.encoders)]
        if missing := [path.name for path in needed if not path.is_file()]:
            raise UserError(
                f"{folder} is unfinished: it lacks {len(missing)} files, such as {missing[0]}. "
                "Run the same `stillhouse prepare` again, for every --part."
            )
        counts = [len(read_metadata(path).captions) for path in self.paths]
        self.starts = [0, *itertools.accumulate(counts)]
        if not len(self):
            raise UserError(f"{folder} holds no clip: all were skipped.")
        self.encoders, self.fps = self.index.encoders, self.index.fps
        self.negative_prompt, self.has_samples = self.index.negative_prompt, bool(self.index.size)
        self.latent, self.captioned = bool(self.encoders), not self.encoders
        self._frames = frames
        x, cond = self.read([0])[:2]
        self.shape = tuple(x.shape[1:]) if self.has_samples else ()
        self.text_width = cond["text"].shape[-1] if isinstance(cond, Condition) else 0

    def __len__(self) -> int:
        return self.starts[-1]

    def _place(self, index: int) -> tuple[Path, int]:
        number = bisect.bisect_right(self.starts, index) - 1
        return self.paths[number], index - self.starts[number]

    def read(self, indices: list[int]) -> Rows:
        clips, texts = [], []
        for path, row in map(self._place, indices):
            with open_shard(path) as shard:
                if self.has_samples:
                    clips.append(shard.get_tensor(f"clip.{row}")[:, : self._frames].clone())
                if self.latent:
                    texts.append(read_condition(shard, f"text.{row}"))
        x = torch.stack(clips).float() if clips else torch.empty(len(indices), 0)
        if self.latent:
            return Rows(x, Condition.cat(texts))
        return Rows(x * (2 / 255) - 1, self.captions(indices))

    def captions(self, indices: list[int]) -> list[str]:
        return [read_metadata(path).captions[row] for path, row in map(self._place, indices)]

    def fingerprint(self) -> str:
        return files.digest(self.paths)

    def embedded(self, prompt: str | None) -> Condition | None:
        if not self.latent or prompt not in (None, self.negative_prompt):
            return None
        with open_shard(self.folder / NULL) as file:
            return read_condition(file, "text" if prompt is None else "negative")
