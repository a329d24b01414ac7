"""Generated tones and chirps, with captions such as "a low rising tone"."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ...base.rng import seed_from
from .manifest import Recording

PITCHES = {"low": 200.0, "middle": 450.0, "high": 1000.0}  # hertz, halfway through
SWEEPS = {"steady": 0.0, "rising": 0.5, "falling": -0.5}  # octaves a second
_COUNTS = {"train": 4500, "valid": 450, "evaluate": 450, "generate": 450}
_SAMPLE_RATE, _DURATION_S, _FADE_S = 16_000, 1.0, 0.02


@dataclass(frozen=True, slots=True)
class Tone(Recording):
    """A generated tone. Its path seeds its tuning, loudness, phase and two overtones."""

    pitch: str = "low"
    sweep: str = "steady"

    def read(self, start_s: float, duration_s: float | None) -> tuple[Tensor, int]:
        generator = np.random.default_rng(seed_from(self.path))
        hertz = PITCHES[self.pitch] * 2 ** generator.uniform(-1 / 6, 1 / 6)
        t = np.arange(round(self.duration * self.sample_rate)) / self.sample_rate
        cycles = np.cumsum(hertz * 2 ** (SWEEPS[self.sweep] * (t - t[-1] / 2))) / self.sample_rate
        angle = 2 * np.pi * (cycles + generator.random())
        levels = generator.uniform(0.2, 0.5) * np.array([1, *generator.uniform(0, [0.3, 0.15])])
        wav = levels @ np.sin(np.arange(1, 4)[:, None] * angle)
        wav *= np.minimum(np.minimum(t, t[::-1]) / _FADE_S, 1)
        return self._part(wav, start_s, duration_s)

    def notes(self) -> dict[str, Any]:
        return {"description": f"a {self.pitch} {self.sweep} tone"}


def tones(split: str) -> list[Recording]:
    """The tones of a split, ordered so that neighbours differ in pitch."""
    kinds = [(pitch, sweep) for sweep in SWEEPS for pitch in PITCHES]
    return [
        Tone(f"{split}_{n}", _DURATION_S, _SAMPLE_RATE, None, None, None, *kinds[n % len(kinds)])
        for n in range(_COUNTS[split])
    ]
