"""Media inside WebDataset's tars and Hugging Face's Parquet files."""

import gzip
import json
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ...base import reading
from ...base.errors import UserError
from ..delimited import Expected
from ..parquet_rows import ParquetRows, holds_bytes, open_parquet
from ..rows import Row, chosen_column, column_name
from ..tables import read_rows
from .media import MediaFile, Medium, Member, content_stamp, is_media

_TARS = (".tar", ".tar.gz", ".tgz")
_PIECE_BYTES = 1 << 20
_DAMAGE = (OSError, EOFError, tarfile.TarError, zlib.error)
_OF_MEDIA = re.compile(
    r"ima?g|jpe?g|png|webp|pic|photo|vid|mp[34]|clip|aud|wav|flac|sou|fil|data|^bytes"
)
_MEDIA_COLUMNS = {
    "picture": ("image", "img", "jpg", "png", "jpeg", "webp"),
    "clip": ("video", "mp4"),
    "recording": ("audio", "wav", "flac", "mp3"),
}


def is_tar(path: Path) -> bool:
    return path.name.lower().endswith(_TARS)


def _open_tar(path: Path) -> Any:
    return path.open("rb") if path.suffix.lower() == ".tar" else gzip.open(path)


class TarContent(NamedTuple):
    media: list[MediaFile]
    others: dict[Path, bytes | None]  # with their content, if they may be sidecars


def list_tar(path: Path, medium: Medium) -> TarContent:
    """List a tar's files. A damaged one is refused, since what it lacks cannot be counted."""
    found, seen = TarContent([], {}), set()
    try:
        with _open_tar(path) as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for info in archive:
                parts = [part for part in PurePosixPath(info.name).parts if part not in ("/", "..")]
                if info.isdir() or any(p.startswith(".") or p == "__MACOSX" for p in parts):
                    continue
                if (inner := path.joinpath(*parts)) in seen:
                    raise UserError(f"{path} holds two files named {info.name}.")
                seen.add(inner)
                if info.isreg() and medium.has(info.name) and (data := archive.extractfile(info)):
                    stamp = content_stamp(data, info.size)
                    member = Member(path, info.offset_data, info.size, stamp)
                    found.media.append(MediaFile(inner, member))
                    continue
                wanted = info.isreg() and not is_media(info.name) and inner.suffix != ".npy"
                content = archive.extractfile(info) if wanted else None
                small = content and info.size <= reading.SMALL_BYTES
                found.others[inner] = content.read() if content and small else None
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # which ends a whole one
                raise tarfile.ReadError("unexpected end of data")
    except _DAMAGE as error:
        raise UserError(f"Cannot read {path}: it is cut short or damaged ({error}).") from None
    return found


def list_parquet(path: Path, medium: Medium, column: str | None) -> list[tuple[MediaFile, Row]]:
    """List the media that a Parquet file holds, each with its row. A table of names holds none."""
    schema = (file := open_parquet(path)).schema_arrow
    fields = {column_name(f.name): f.name for f in schema if holds_bytes(f.type)}
    foreign = {n for noun, names in _MEDIA_COLUMNS.items() if noun != medium.noun for n in names}
    fields = {
        k: name for k, name in fields.items() if k not in foreign and not k.endswith("_bytes")
    }
    wrapped = any(getattr(schema.field(name).type, "fields", None) for name in fields.values())
    if not (column or wrapped or any(map(_OF_MEDIA.search, fields))):  # such as embeddings
        return []
    if not fields or not file.metadata.num_rows:
        return []
    usual = [name for name in _MEDIA_COLUMNS[medium.noun] if name in fields]
    if column:
        column = chosen_column(path, list(map(column_name, schema.names)), column)
    elif not usual and len(fields) > 1:
        raise UserError(f"{path} has files in {', '.join(fields)}. Name one with --file-column.")
    if (key := column or [*usual, *fields][0]) not in fields:
        return []
    first = ParquetRows(path, [fields[key]])[0][1][fields[key]]
    if isinstance(first, dict) and first.get("path") and not first["bytes"]:
        return []
    found, classes = [], _class_names(schema)
    for number, (where, row) in enumerate(read_rows(path, Expected((key,)))):
        for name, names in classes.items():
            if type(label := row.get(name)) is int:
                row[name] = names[label] if 0 <= label < len(names) else None
        given = str((row.pop(key, None) or {}).get("path"))
        suffix = Path(given).suffix if medium.has(given) else medium.suffixes[0]
        member = Member(path, number, column=fields[key])
        found.append((MediaFile(path / f"{number}{suffix}", member), (where, row)))
    return found


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The names for which the numbers in Hugging Face's `ClassLabel` columns stand."""
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    return {
        column_name(name): feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("names")
    }


class Unpacker(ExitStack):
    """Gives each media file a path to read. It keeps one archive open, so in order is best."""

    _archive: Path | None = None
    _reader: Any = None

    @contextmanager
    def local(self, file: MediaFile) -> Iterator[Path]:
        """Yield the file's own path, or that of a temporary copy."""
        if file.member is None:
            yield file.path
            return
        with tempfile.TemporaryDirectory(prefix="stillhouse") as folder:
            self.unpack(file.member, path := Path(folder, f"file{file.path.suffix}"))
            yield path

    def unpack(self, member: Member, path: Path) -> None:
        if self._archive != member.archive:
            self.close()
            if member.column:
                self._reader = ParquetRows(member.archive, [member.column])
            else:
                self._reader = self.enter_context(_open_tar(member.archive))
            self._archive = member.archive
        with path.open("wb") as copy:
            if member.column:
                cell = self._reader[member.position][1][member.column]
                if not (data := cell.get("bytes") if isinstance(cell, dict) else cell):
                    raise ValueError("its cell is empty")
                copy.write(data)
                return
            self._reader.seek(member.position)
            for done in range(0, member.size, _PIECE_BYTES):
                copy.write(self._reader.read(min(_PIECE_BYTES, member.size - done)))
