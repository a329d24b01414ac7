"""How much a clip jumps between frames at its chunks' borders, and inside its chunks."""

from collections.abc import Collection

import torch
from torch import Tensor


def frame_changes(clips: Tensor) -> Tensor:
    """A pixel's mean change into each frame of [B, C, T, H, W] but the first, as [B, T - 1].

    From black to white is 1.
    """
    return clips.float().diff(dim=2).abs().mean(dim=(1, 3, 4)) / 2


def jumps(changes: Tensor, starts: Collection[int]) -> Tensor:
    """Average `changes` [B, T - 1] into the frames `starts`, and into all others, as [B, 2].

    The second is 0 if every frame starts a chunk.
    """
    border = torch.tensor([t + 1 in starts for t in range(changes.shape[1])], device=changes.device)
    parts = changes[:, border], changes[:, ~border]
    return torch.stack([part.sum(dim=1) / max(part.shape[1], 1) for part in parts], dim=1)
