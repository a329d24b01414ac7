"""Finding and hashing files, and writing them so that a crash leaves the old or the new."""

import fcntl
import hashlib
import json
import math
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import UserError
from .layout import CARD
from .once import once

PACKAGE = Path(__file__).parent.parent
YAML_SUFFIXES = (".yaml", ".yml")

_NAME_LETTERS = 50  # of a name, in its hidden twin's, which must fit in 255 bytes too
_READ_WHOLE_BYTES = 1 << 30
_SAMPLE_BYTES = 4 << 10
_SAMPLE_EVERY_BYTES = 8 << 20


def outputs_dir() -> Path:
    """Dora's output folder: `$STILLHOUSE_DIR`, or else `./outputs`."""
    return Path(os.environ.get("STILLHOUSE_DIR") or "outputs").expanduser().absolute()


def home_dir() -> Path | None:
    """The user's folder of `cluster.yaml`, `config/`, `grids/` and `plugins/`, if any."""
    name = os.environ.get("STILLHOUSE_HOME")
    if not name:
        return None
    home = Path(name).expanduser().absolute()
    if not home.is_dir():
        raise UserError(f"STILLHOUSE_HOME names {home}, which is not a folder.")
    return home


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def partial_stem(path: Path) -> Path:
    """The start of the hidden files in which `path` is written. A tag and `.partial` follow."""
    return path.with_name(f".{path.name[:_NAME_LETTERS]}")


def _partial(path: Path) -> Path:
    return Path(f"{partial_stem(path)}.{secrets.token_hex(4)}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden file to write, which then takes the place of `path`."""
    partial = _partial(path)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # some file systems have no links
        shutil.copy(source, target)
        sync(target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def create_text(path: Path, text: str) -> bool:
    """Write a new file, whole or not at all. Of several processes that try, one gets True."""
    partial = _partial(path)
    try:
        partial.write_text(text, encoding="utf-8")
        sync(partial)
        try:
            path.hardlink_to(partial)
        except OSError:
            if path.exists():
                return False
            partial.replace(path)  # some file systems have no links
        return True
    finally:
        partial.unlink(missing_ok=True)


def finite(value: Any) -> Any:
    """Replace each NaN or infinity in `value` by None, since JSON cannot hold them."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(finite(value), indent=2, ensure_ascii=False) + "\n")


def visible_files(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """List a folder's visible files at any depth, sorted. Suffixes match in any case.

    Links to folders are followed, but not in circles.
    """

    def walk(here: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := here.resolve()) in above:
            return
        for name in sorted(os.listdir(here)):  # noqa: PTH208 (names sort faster than paths)
            if name.startswith(".") or name == "__MACOSX":
                continue
            if (path := here / name).is_dir():
                yield from walk(path, above | {real})
            elif suffixes is None or path.suffix.lower() in suffixes:
                yield path

    return list(walk(folder, frozenset())) if folder.is_dir() else []


def yaml_files(folder: Path) -> list[Path]:
    return visible_files(folder, YAML_SUFFIXES)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(paths: Sequence[Path]) -> str:
    """Hash the files' content in order, or beyond a gigabyte in all, their sizes and samples."""
    return once(_digest, *paths)


def _digest(*paths: Path) -> str:
    sizes, result = [path.stat().st_size for path in paths], hashlib.sha256()
    whole = sum(sizes) <= _READ_WHOLE_BYTES
    for path, size in zip(paths, sizes, strict=True):
        if whole:
            result.update(sha256(path).encode())
            continue
        with path.open("rb") as file:
            result.update(str(size).encode())
            for offset in (*range(0, size, _SAMPLE_EVERY_BYTES), max(size - _SAMPLE_BYTES, 0)):
                file.seek(offset)
                result.update(file.read(_SAMPLE_BYTES))
    return result.hexdigest()


def check_vacant(folder: Path) -> None:
    """Refuse a folder that holds anything but what an interrupted `appearing` has left."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new folder.")
    if held := sorted(set(folder.iterdir() if folder.exists() else ()) - {_staging(folder)}):
        raise UserError(f"{folder} is not empty: it holds {held[0].name}. Name a new folder.")


@contextmanager
def appearing(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill, which then becomes `folder`: whole, or not at all.

    An empty `folder` stays, since it may be a mount or someone's working folder. The entries move
    into it, the card last.
    """
    (partial := _staging(folder)).mkdir(parents=True, exist_ok=True)
    with _alone_in(partial, folder):
        try:
            for stale in list(partial.iterdir()):
                shutil.rmtree(stale) if stale.is_dir() else stale.unlink()
            yield partial
            check_vacant(folder)
            if folder.exists():
                for entry in sorted(partial.iterdir(), key=lambda path: path.name == CARD):
                    entry.rename(folder / entry.name)
            else:
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _staging(folder: Path) -> Path:
    """The hidden folder where `appearing` writes: in `folder` if that exists, or else beside it."""
    tag = hashlib.sha256(os.fsencode(folder.name)).hexdigest()[:8]
    return (folder if folder.exists() else folder.parent) / f".stillhouse-{tag}.partial"


@contextmanager
def _alone_in(partial: Path, folder: Path) -> Iterator[None]:
    """Lock `partial`, so that a second writer of `folder` does not take it for a leftover."""
    descriptor = os.open(partial, os.O_RDONLY)
    try:
        with suppress(OSError):  # some file systems have no locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another process is writing {folder}.") from None
        yield
    finally:
        os.close(descriptor)
