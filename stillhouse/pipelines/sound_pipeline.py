"""Inference with a denoiser of sounds."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.schema import Positive, parse
from ..cards.saved import SavedModel
from ..models.base import Denoiser
from ..models.sound_autoencoder import SoundAutoencoder
from ..sampling.generator import Generator
from .calls import Seeds, number
from .pipeline import Pipeline
from .sound_space import codec_of

_FRAMES_PER_PASS, _MAX_BATCH = 4096, 64


class SoundPipeline(Pipeline):
    def __init__(self, model: Denoiser, saved: SavedModel, device: torch.device) -> None:
        super().__init__(model, saved.card, device, codec_of(saved, device))
        if not isinstance(vae := self._encoders and self._encoders.vae, SoundAutoencoder):
            raise UserError(f"The card of {saved.reference} must name its codec and its encoders.")
        self._format = vae.format
        self.sample_rate, self.channels = vae.format.sample_rate, vae.format.channels

    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str],
        seed: int | Seeds = 0,
        steps: int | None = None,
        guidance: float | None = None,
        *,
        duration: float | None = None,
        negative_prompt: str | None = None,
    ) -> Tensor:
        """Generate a clip for each caption: floats [B, C, T] in [-1, 1], at `sample_rate`.

        `duration` is in seconds, and at most the model's window, which is the default.
        """
        assert self._encoders
        generator = self._generator(steps, guidance, negative_prompt, duration=duration)
        seconds, cond = self._seconds(duration), self._conditions(prompts)
        cond = self._encoders.timed(cond, [(0.0, seconds)] * len(cond))
        wavs = self._sample(generator, cond, seed).clamp(-1, 1)
        return wavs[..., : max(round(seconds * self.sample_rate), 1)]

    def _seconds(self, duration: float | None) -> float:
        window_s = self._format.seconds(self.model.lengths[-1])
        seconds = window_s if duration is None else parse(Positive, number(duration), "duration")
        if self._format.frames(seconds) > self.model.lengths[-1]:
            raise UserError(f"duration={seconds:g} is more than this model's {window_s:g} s.")
        return float(seconds)

    def _shape(self, duration: float | None = None, **_: Any) -> tuple[int, ...]:
        """The shortest of the shapes that the model was trained on which holds `duration`."""
        frames = self._format.frames(self._seconds(duration))
        return self.model.shape[0], next(n for n in self.model.lengths if n >= frames)

    def _batch_size(self, generator: Generator) -> int:
        return min(max(_FRAMES_PER_PASS // generator.shape[1], 1), _MAX_BATCH)
