"""`stillhouse encode` and `stillhouse decode`: a recording to a file of codes, and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.errors import UserError
from ..cards.references import resolve
from ..engine.display import logging_to
from ..pipelines.audio import CodecPipeline, DecoderPipeline
from ..pipelines.code_files import CodeFile
from ..pipelines.loading import load
from ..pipelines.long_files import Coder, decoded_file, encode_file
from ..pipelines.sound_files import FORMATS, check_format, write_pieces
from .outputs import writing
from .sample import files_of


def encode(ref: str, source: Path, out: Path, codebooks: int | None, device: str) -> None:
    source, out = source.expanduser(), out.expanduser()
    if out.suffix.lower() in FORMATS:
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
    """Load a codec or a decoder, for a block that writes `out`."""
    saved = resolve(ref)
    if saved.card.family.task not in ("codec", "frozen_codec", "decoder"):
        hint = f" Its codec is {saved.card.codec.reference}." if saved.card.codec else ""
        raise UserError(f"{ref} is a {saved.card.model_family} model, and not a codec.{hint}")
    with logging_to(None), writing([out], [source, *files_of(saved)]):
        pipe = load(ref, device=device)
        assert isinstance(pipe, CodecPipeline | DecoderPipeline)
        out.parent.mkdir(parents=True, exist_ok=True)
        yield pipe
