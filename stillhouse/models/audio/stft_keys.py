"""The config's `model` section for a diffusion decoder on an STFT. It needs no extra."""

from dataclasses import dataclass

from ...base.schema import Count


@dataclass(frozen=True)
class StftKeys:
    family: str
    frame_rate: Count
    width: Count
    depth: Count
    bin_width: Count
