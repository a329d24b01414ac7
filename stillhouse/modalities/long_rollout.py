"""Scores a causal model on clips that are longer than those it was trained on."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..metrics.chunk_borders import frame_changes, jumps
from ..pipelines.latent_space import LatentSpace
from ..sampling.generator import Generator


@dataclass(frozen=True)
class LongRollout:
    times: int  # as many latent frames as in training
    space: LatentSpace

    def measure(self, generator: Generator, scorer: Any, cond: Condition, rng: Rng) -> Tensor:
        """Make long clips. Each row has the features of a clip's end, and then its two `jumps`.

        That end is as long as the generator's own clips.
        """
        assert generator.model.causal
        channels, frames, *size = generator.shape
        longer = replace(generator, shape=(channels, self.times * frames, *size))
        clips = self.space.decode(longer(cond, rng))
        chunks = generator.model.causal.chunks(self.times * frames)
        starts = {self._pictures(chunk.start) for chunk in chunks[1:]}
        changes = getattr(scorer, "frame_changes", frame_changes)(clips)
        features = scorer.embed(clips[:, :, -self._pictures(frames) :])
        return torch.cat([features, jumps(changes, starts).to(features)], dim=1)

    def _pictures(self, latent_frames: int) -> int:
        encoders = self.space.encoders
        return encoders.pixel_frames(latent_frames) if encoders else latent_frames
