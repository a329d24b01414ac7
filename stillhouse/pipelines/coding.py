"""Encodes and decodes with a frozen codec, on its own device and in its own precision."""

import torch
from torch import Tensor

from ..base.rng import send
from ..models.audio.codec import Codec
from ..models.autoencoder import frozen_pass

_SAMPLES_PER_PASS = 1 << 21  # a SEANet holds a kilobyte for each that it encodes


def encoded(codec: Codec, wav: Tensor, codebooks: int | None = None) -> Tensor:
    """Encode waveforms [B, C, T] into codes [B, K, frames]."""
    weight = next(codec.parameters())
    wav = send(wav, weight.device).to(weight.dtype)
    if not wav.numel():
        return wav.new_zeros(len(wav), codebooks or codec.num_codebooks, 0).long()
    parts = wav.split(max(_SAMPLES_PER_PASS // wav.shape[2], 1))
    with frozen_pass(wav.device):
        return torch.cat([codec.encode(part, codebooks) for part in parts])


def decoded(codec: Codec, codes: Tensor) -> Tensor:
    """Decode codes [K, frames] into a waveform [C, T] in [-1, 1]."""
    device = next(codec.parameters()).device
    with frozen_pass(device):
        return codec.decode(codes[None].to(device).long())[0].clamp(-1, 1)
