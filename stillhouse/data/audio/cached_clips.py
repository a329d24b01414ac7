"""Clips whose latents are on disk, so that training neither reads nor encodes their audio."""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import torch

from ...base.errors import UserError
from ..batch import Dataset, Rows
from ..buckets import Buckets, Shape
from ..cache import DiskCache
from .clips import SoundClips


class CachedClips(Dataset):
    latent = captioned = True

    def __init__(self, clips: SoundClips, cache: DiskCache, shapes: tuple[Shape, ...]) -> None:
        """`shapes` are those of the latents, for each of the clips' own."""
        self.clips, self.cache, self.shape = clips, cache, shapes[-1]
        self.buckets = Buckets(shapes, clips.buckets.numbers)

    def __len__(self) -> int:
        return len(self.clips)

    def read(self, indices: list[int]) -> Rows:
        return self.draw(indices, [None] * len(indices))

    def draw(self, indices: list[int], keys: Sequence[object]) -> Rows:
        entries = map(self.clips.identity, indices)
        latents = [self.cache.get(entry, partial(self._missing, entry)) for entry in entries]
        return Rows(torch.stack(latents), list(map(self.clips.caption, indices, keys)))

    def _missing(self, entry: object) -> NoReturn:
        self.cache.path(entry).unlink(missing_ok=True)  # if it is there, it is damaged
        raise UserError(
            f"A clip's latents in {self.cache.folder} are gone or damaged, or its recording has "
            "changed. Start the run again, which encodes it anew."
        )
