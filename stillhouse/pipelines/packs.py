"""Collates packs of documents into a TTS model's training batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import send
from ..data.batch import Batch
from ..data.speech.documents import Document
from ..models.tts.packed import Packed, TTSConfig, packed


@dataclass(frozen=True)
class SpeechBatch(Batch):
    inputs: Packed
    targets: list[Tensor]  # for each codebook, the codes of its masked cells
    real_tokens: int


def collate(
    config: TTSConfig,
    device: torch.device,
    batch_tokens: int,
    packs: Sequence[list[Document]],
    rows: range,
) -> SpeechBatch:
    """Collate packs of documents into a batch of one row."""
    documents = sorted((each for pack in packs for each in pack), key=lambda each: each.length)
    inputs = packed(documents, config, device, batch_tokens * len(packs))
    codes, masked = (np.hstack(own) for own in list(zip(*documents, strict=True))[1:])
    targets = [
        send(torch.from_numpy(x[own]).long(), device) for x, own in zip(codes, masked, strict=True)
    ]
    real = sum(each.length for each in documents)
    return SpeechBatch(inputs.codes, Condition(len(packs)), rows, inputs, targets, real)
