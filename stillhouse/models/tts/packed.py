"""The TTS model's config, and its input: documents packed into one row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ...base.rng import send
from ...base.schema import Count, Natural


@dataclass(frozen=True)
class TTSConfig:
    backbone: str | None  # for people to read
    network: dict[str, Any]  # its config.json, with the grown vocabulary
    token_ids: dict[str, Natural]
    codebooks: Count
    cardinality: Count  # which is also the mask's id
    conventions: Literal["omnivoice"] | None = None  # of its prompts, lengths and export


@dataclass(frozen=True)
class Packed:
    """Documents packed into one row of N positions. Each is a text, then frames."""

    text: Tensor  # [N]; the pad token at frames
    codes: Tensor  # [frames, K], with the mask's id in the masked cells
    frames: Tensor  # [frames]: their positions in the row
    positions: Tensor  # [N], from 0 in each document
    wanted: list[Tensor]  # for each codebook, the positions of its masked cells
    lengths: list[int]  # of the documents; padding is one more


def packed(
    documents: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]],
    config: TTSConfig,
    device: torch.device,
    length: int = 0,
) -> Packed:
    """Pack documents into one row, padded up to `length`.

    Each document is a text [L], codes [K, T] and masked cells [K, T].
    """
    pad, lengths = config.token_ids["pad"], [len(text) + x.shape[1] for text, x, _ in documents]
    spare = max(length - sum(lengths), 0)
    ids = [np.pad(text, (0, x.shape[1]), constant_values=-1) for text, x, _ in documents]
    text = np.concatenate([*ids, np.full(spare, pad)])
    codes, masked = (np.concatenate([each[i] for each in documents], axis=1) for i in (1, 2))
    frames, lengths = np.flatnonzero(text < 0), lengths + [spare] * (spare > 0)
    arrays = (
        np.where(text < 0, pad, text),
        np.where(masked, config.cardinality, codes.astype(np.int64)).T,
        frames,
        np.concatenate([np.arange(n) for n in lengths]),
    )
    a, b, c, d, *wanted = (
        send(torch.from_numpy(x), device) for x in (*arrays, *(frames[own] for own in masked))
    )
    return Packed(a, b, c, d, wanted, lengths)
