"""The folder that `stillhouse prepare videos` writes: `dataset.json`, and numbered shards.

Each shard stands for a fixed stretch of the source, so that separate jobs can write them.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.first_frame import EMBEDS, LATENTS
from ..base.links import Link
from ..base.schema import Count, Positive
from .prepared import FORMAT_VERSION, PreparedShards, read_index
from .shards import open_shard


@dataclass(frozen=True, kw_only=True)
class VideoIndex:
    format_version: int = FORMAT_VERSION
    kind: Literal["videos"] = "videos"
    source: str | None = None  # in version 1, a fingerprint of the files and their captions
    size: tuple[Count, Count, Count] | None  # frames, height and width; None for prompts alone
    buckets: tuple[tuple[Count, Count], ...] = ()  # the heights and widths that clips may get,
    lengths: tuple[Count, ...] = ()  # and their numbers of frames
    fps: Positive | None
    pad: bool
    encoders: Link | None  # if set, the shards hold latents and embedded texts
    negative_prompt: str | None
    shards: Count
    held_out: tuple[
        Literal["valid", "test"], ...
    ] = ()  # splits, in prepared folders of those names


def first_frame_key(row: int, name: str) -> str:
    """The name in a shard of a tensor of a clip's encoded first frame."""
    return f"first.{row}/{name}"


class PreparedVideos(PreparedShards):
    """Prepared videos. A shard holds `clip.ROW`, as latents or pixels, and any `text.ROW`."""

    def __init__(self, folder: Path, frames: int | None = None) -> None:
        """Open a folder. Clips are cut to their first `frames`, be those latents or pixels."""
        self.index, self._frames = read_index(folder, VideoIndex), frames
        self.has_samples = bool(self.index.size)
        super().__init__(folder, self.index.shards, self.index.encoders)
        self.fps, self.negative_prompt = self.index.fps, self.index.negative_prompt
        self.captioned, cond = not self.latent, self.read([0]).cond
        self.text_width = cond["text"].shape[-1] if isinstance(cond, Condition) else 0

    def _sample(self, shard: Any, row: int) -> Tensor:
        if not self.has_samples:
            return torch.empty(0)
        clip: Tensor = shard.get_tensor(f"clip.{row}")[:, : self._frames]
        return clip

    def _condition(self, shard: Any, row: int, choice: int) -> Condition:
        first = {name: shard.get_tensor(first_frame_key(row, name)) for name in self._first_frames}
        if LATENTS in first:
            first[LATENTS] = first[LATENTS][:, : self._frames]
        tensors = {name: tensor[None].clone() for name, tensor in first.items()}
        return super()._condition(shard, row, choice).replace(**tensors)

    @cached_property
    def _first_frames(self) -> list[str]:
        """The tensors of a first frame that all shards have. Another model may have added some."""
        names = [LATENTS, EMBEDS]
        for path in self.paths:
            with open_shard(path) as shard:
                if keys := set(shard.keys()):
                    names = [name for name in names if first_frame_key(0, name) in keys]
            if not names:
                break
        return names
