"""Encodes and decodes with a frozen codec, on its own device and in its own precision."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..base.rng import send
from ..data.audio.files import converted, converted_pieces
from ..data.audio.manifest import Recording
from ..models.audio.codec import Codec
from ..models.autoencoder import frozen_pass
from ..models.weights import digest_of

_SAMPLES_PER_PASS = 1 << 21  # a SEANet holds a kilobyte for each that it encodes
_MARGIN_S = 2  # of context on each side of a long recording's piece


def name_of(codec: Codec) -> str:
    """The short digest by which labels name a codec."""
    return digest_of(codec)[:16]


def encoded(codec: Codec, wav: Tensor, codebooks: int | None = None) -> Tensor:
    """Encode waveforms [B, C, T] into codes [B, K, frames]."""
    weight = next(codec.parameters())
    wav = send(wav, weight.device).to(weight.dtype)
    if not wav.numel():
        return wav.new_zeros(len(wav), codebooks or codec.num_codebooks, 0).long()
    parts = wav.split(max(_SAMPLES_PER_PASS // wav.shape[2], 1))
    with frozen_pass(wav.device):
        return torch.cat([codec.encode(part, codebooks) for part in parts])


def encoded_recording(
    codec: Codec, recording: Recording, codebooks: int | None = None, piece_s: float = 60
) -> tuple[Tensor, float]:
    """Encode a whole recording into codes [K, frames] on the CPU, and count its seconds.

    A long one is read and encoded in overlapping pieces. Raises ValueError if it is empty.
    """
    # One growing buffer: small tensors, kept between large ones, would fragment the heap.
    kept, samples, count = bytearray(), 0, codebooks or codec.num_codebooks
    for codes, length in encoded_pieces(codec, _parts(codec, recording), codebooks, piece_s):
        kept += codes.T.long().numpy().tobytes()
        samples += length
    if not samples:
        raise ValueError("it is empty")
    by_frame = torch.tensor(np.frombuffer(kept, np.int64)).view(-1, count)
    return by_frame.T.contiguous(), samples / codec.sample_rate


def encoded_pieces(
    codec: Codec, parts: Iterable[Tensor], codebooks: int | None, piece_s: float
) -> Iterator[tuple[Tensor, int]]:
    """Encode successive parts [C, T] of a recording in overlapping pieces.

    Yields each piece's codes [K, frames] on the CPU, with the number of samples that they cover.
    """
    size, margin = (-(-round(s * codec.sample_rate) // codec.hop) for s in (piece_s, _MARGIN_S))
    wav, lead = torch.zeros(codec.channels, 0), 0
    for part in parts:
        wav = torch.cat([wav, part], dim=1)
        while wav.shape[1] > (window := (lead + size + margin) * codec.hop):
            codes = encoded(codec, wav[None, :, :window], codebooks)
            yield codes[0, :, lead : lead + size].cpu(), size * codec.hop
            done, lead = lead + size, min(lead + size, margin)
            wav = wav[:, (done - lead) * codec.hop :]
    yield encoded(codec, wav[None], codebooks)[0, :, lead:].cpu(), wav.shape[1] - lead * codec.hop


def _parts(codec: Codec, recording: Recording) -> Iterator[Tensor]:
    form = (codec.sample_rate, codec.channels)
    if (path := Path(recording.path)).is_file():
        yield from converted_pieces(path, *form)
    else:  # a generated one has no file
        yield converted(*recording.read(0, None), *form)


def decoded(codec: Codec, codes: Tensor) -> Tensor:
    """Decode codes [K, frames] into a waveform [C, T] in [-1, 1]."""
    device = next(codec.parameters()).device
    with frozen_pass(device):
        return codec.decode(codes[None].to(device).long())[0].clamp(-1, 1)
