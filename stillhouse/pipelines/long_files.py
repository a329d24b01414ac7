"""Passes an audio file of any length through a codec or a decoder, in bounded memory."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .audio import CodecPipeline, DecoderPipeline
from .sounds import read_sound

PIECE_S = 60.0
_MARGIN_S = 2.0  # of context on each side of a piece
_FADE_S = 0.05  # from one piece into the next


def reconstructed(
    pipe: CodecPipeline | DecoderPipeline, source: Path, **options: Any
) -> Iterator[Tensor]:
    """Yield a file's reconstruction in successive pieces [C, T]. A short file is one piece."""
    rate, hop = pipe.sample_rate, pipe.codec.hop
    size, margin = (max(round(s * rate / hop), 1) * hop for s in (PIECE_S, _MARGIN_S))
    fade, tail = round(_FADE_S * rate), torch.zeros(pipe.channels, 0)
    for start in itertools.count(0, size):
        lead = min(start, margin)
        span_s = ((start - lead) / rate, (lead + size + margin) / rate)
        wav = read_sound(source, *span_s, rate, pipe.channels)
        piece = pipe.decode(pipe.encode(wav[None]), **options)[0, :, lead : wav.shape[1]].cpu()
        shared = min(tail.shape[1], piece.shape[1])
        piece[:, :shared] = tail[:, :shared].lerp(piece[:, :shared], torch.linspace(0, 1, shared))
        if piece.shape[1] <= size + fade:
            yield piece
            return
        yield piece[:, :size]
        tail = piece[:, size : size + fade]
