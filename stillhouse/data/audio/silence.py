"""Shortens the silences of a recording of speech."""

from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

_FRAME_S = 0.01
_BELOW_THE_LOUDEST = 10 ** (-35 / 10)  # a frame with less of its power is silent


def shortened(wav: Tensor, rate: int, inner_s: float, lead_s: float, tail_s: float) -> Tensor:
    """Cut each pause of `wav` [C, T], and the silence at its two ends, to at most so long.

    A silent recording becomes empty.
    """
    size = max(round(_FRAME_S * rate), 1)
    if not wav.numel():
        return wav
    # About each frame's own mean: a voice may have an offset that its pauses lack.
    whole = F.pad(wav, (0, -wav.shape[1] % size), mode="replicate")
    power = whole.unflatten(1, (-1, size)).var(dim=2, correction=0).mean(dim=0)
    if not power.max() > 1e-12:
        return wav[:, :0]
    kept, start = list[Tensor](), 0
    for silent, frames in groupby((power < _BELOW_THE_LOUDEST * power.max()).tolist()):
        part = wav[:, start : (end := start + size * len(list(frames)))]
        after, before = inner_s / 2, inner_s / 2  # what stays beside the sounds around it
        if start == 0 or end >= wav.shape[1]:
            after, before = (0, lead_s) if start == 0 else (tail_s, 0)
        first, last = round(after * rate), part.shape[1] - round(before * rate)
        kept += [part[:, :first], part[:, last:]] if silent and first < last else [part]
        start = end
    return torch.cat(kept, dim=1)
