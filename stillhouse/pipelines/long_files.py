"""Passes an audio file of any length through a codec or a decoder, in bounded memory."""

import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from ..base.errors import UserError
from ..data.audio.files import converted_pieces, read_audio
from ..models.audio.stereo import ChannelsApart
from .audio import CodecPipeline, DecoderPipeline
from .code_files import CodeFile, Header, write_codes
from .coding import encoded_pieces, name_of
from .sounds import read_sound, reading_sound

logger = logging.getLogger(__name__)

Coder = CodecPipeline | DecoderPipeline

PIECE_S = 60.0
_MARGIN_S = 2.0  # of context on each side of a piece
_FADE_S = 0.05  # from one piece into the next


def reconstructed(pipe: Coder, source: Path, **options: Any) -> Iterator[Tensor]:
    """Yield a file's reconstruction in successive pieces [C, T]. A short file is one piece."""
    rate = pipe.sample_rate

    def window(start: int, length: int) -> Tensor:
        wav = read_sound(source, start / rate, length / rate, rate, pipe.channels)
        return pipe.decode(pipe.encode(wav[None]), **options)[0, :, : wav.shape[1]]

    return _in_pieces(window, rate, pipe.codec.hop)


def encode_file(pipe: Coder, source: Path, out: Path, codebooks: int | None = None) -> Header:
    """Encode a recording into a file of codes. A mono codec codes each channel apart."""
    if not 0 < (codebooks := codebooks or pipe.num_codebooks) <= pipe.num_codebooks:
        raise UserError(f"--codebooks {codebooks} is more than this codec's {pipe.num_codebooks}.")
    with reading_sound(source) as path:
        channels = len(read_audio(path, 0, 0.1)[0])
    codec = ChannelsApart(pipe.codec, channels) if pipe.channels == 1 else pipe.codec
    if channels > codec.channels:
        logger.warning("Only the first %d of %d channels are kept.", codec.channels, channels)
    header = Header(
        codec=pipe.card.codec.reference if pipe.card.codec else pipe.card.name,
        digest=name_of(pipe.codec),
        sample_rate=pipe.sample_rate,
        channels=codec.channels,
        hop=codec.hop,
        streams=codebooks * codec.channels // pipe.channels,
        bits=max((codec.cardinality - 1).bit_length(), 1),
    )

    def parts() -> Iterator[Tensor]:
        count = 0
        with reading_sound(source) as path:
            for part in converted_pieces(path, codec.sample_rate, codec.channels):
                count += part.shape[1]
                yield part
        if not count:
            raise UserError(f"Cannot read {source}: it is empty.")

    piece_s = PIECE_S * pipe.channels / codec.channels
    return write_codes(out, header, encoded_pieces(codec, parts(), header.streams, piece_s))


def decoded_file(pipe: Coder, file: CodeFile) -> Iterator[Tensor]:
    """Yield the recording of a file of codes, in successive pieces [C, T]."""
    h, digest = file.header, name_of(pipe.codec)
    if h.digest != digest:
        raise UserError(
            f"{file.path} holds the codes of another codec: {h.codec} (weights {h.digest}). This "
            f"one, {pipe.card.name}, has the weights {digest}."
        )
    apart = h.channels // pipe.channels
    if (
        (h.sample_rate, h.hop) != (pipe.sample_rate, pipe.codec.hop)
        or not apart
        or h.streams % apart
    ):
        raise UserError(f"{file.path} is damaged: its header does not describe its codec.")
    if (held := h.streams // apart) > pipe.num_codebooks:
        raise UserError(
            f"{file.path} holds {held} codebooks, and {pipe.card.name} decodes "
            f"{pipe.num_codebooks}. Encode with --codebooks {pipe.num_codebooks}."
        )

    def window(start: int, length: int) -> Tensor:
        codes = rearrange(file.read(start // h.hop, length // h.hop), "(k c) t -> c k t", c=apart)
        wav = torch.cat([pipe.decode(own[None])[0] for own in codes])
        return wav[:, : h.samples - start]

    return _in_pieces(window, h.sample_rate, h.hop)


def _in_pieces(window: Callable[[int, int], Tensor], rate: int, hop: int) -> Iterator[Tensor]:
    """Join overlapping windows. `window(start, length)` is [C, T], and shorter at the end."""
    size, margin = (max(round(s * rate / hop), 1) * hop for s in (PIECE_S, _MARGIN_S))
    fade, tail = round(_FADE_S * rate), torch.zeros(1, 0)
    for start in itertools.count(0, size):
        lead = min(start, margin)
        piece = window(start - lead, lead + size + margin)[:, lead:].cpu()
        shared = min(tail.shape[1], piece.shape[1])
        piece[:, :shared] = tail[:, :shared].lerp(piece[:, :shared], torch.linspace(0, 1, shared))
        if piece.shape[1] <= size + fade:
            yield piece
            return
        yield piece[:, :size]
        tail = piece[:, size : size + fade]
