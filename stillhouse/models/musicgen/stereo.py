"""Makes a stereo MusicGen of a mono one, as AudioCraft starts its stereo models."""

import re
from dataclasses import replace

from ..weights import Weights
from .network import LMConfig

_OF_A_CODEBOOK = re.compile(r"(.*\.(?:embed_tokens|lm_heads))\.(\d+)\.weight")


def stereo_config(mono: LMConfig) -> LMConfig:
    return replace(mono, channels=2, codebooks=2 * mono.codebooks, interleaved=True)


def stereo_weights(mono: Weights) -> Weights:
    """Give both channels of each codebook its embedding and its head."""
    for name, tensor in mono:
        if match := _OF_A_CODEBOOK.fullmatch(name):
            yield from ((f"{match[1]}.{2 * int(match[2]) + c}.weight", tensor) for c in (0, 1))
        else:
            yield name, tensor
