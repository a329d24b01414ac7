"""`stillhouse encode` and `stillhouse decode`: a recording to a file of codes, and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..base.devices import pick_device
from ..base.errors import UserError
from ..cards.references import resolve
from ..data.audio.files import SUFFIXES
from ..engine.display import logging_to
from ..models.audio_family import CODECS
from ..pipelines.audio import load_audio
from ..pipelines.code_files import CodeFile
from ..pipelines.long_files import Coder, decoded_file, encode_file
from ..pipelines.sound_files import check_format, write_pieces
from .outputs import writing
from .sample import files_of


def encode(ref: str, source: Path, out: Path, codebooks: int | None, device: str) -> None:
    source, out = source.expanduser(), out.expanduser()
    if out.suffix.lower() in SUFFIXES:
        raise UserError(f"{out} would hold codes, and not audio. Name it {out.stem}.codes.")
    with _coder(ref, source, out, device) as pipe:
        header = encode_file(pipe, source, out, codebooks)
    kbps = header.streams * header.bits * header.sample_rate / header.hop / 1000
    print(f"{out}: {header.samples / header.sample_rate:.1f} s at {kbps:.3g} kbps")


def decode(ref: str, source: Path, out: Path, device: str) -> None:
    file, out = CodeFile.open(source.expanduser()), out.expanduser()
    form = file.header.sample_rate, file.header.channels
    check_format(out, *form)
    with _coder(ref, file.path, out, device) as pipe:
        write_pieces(decoded_file(pipe, file), out, *form, file.header.samples)
    print(out)


@contextmanager
def _coder(ref: str, source: Path, out: Path, device: str) -> Iterator[Coder]:
    """Load a decoder, a codec or another model's codec, for a block that writes `out`."""
    saved = resolve(ref)
    coder = saved if saved.card.family.task == "decoder" else saved.codec or saved
    if coder.card.family.task not in (*CODECS, "decoder"):
        raise UserError(f"{ref} is a {saved.card.model_family} model, and not a codec.")
    with logging_to(None), writing([out], [source, *files_of(saved)]):
        pipe = load_audio([coder], pick_device(device), torch.float32)
        out.parent.mkdir(parents=True, exist_ok=True)
        yield pipe
