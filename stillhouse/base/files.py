"""Reading users' files leniently, and writing ours so that a crash leaves the old or the new."""

import codecs
import hashlib
import json
import math
import os
import secrets
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from .errors import UserError

YAML_SUFFIXES = (".yaml", ".yml")

_READ_WHOLE_BYTES = 1 << 30
_SAMPLE_BYTES = 4 << 10
_SAMPLE_EVERY_BYTES = 8 << 20


def outputs_dir() -> Path:
    """Dora's folder."""
    return Path(os.environ.get("STILLHOUSE_DIR") or "outputs").expanduser().absolute()


def home_dir() -> Path | None:
    """The user's folder of `cluster.yaml`, `config/` and `grids/`, if they named one."""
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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden file to write, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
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


def finite(value: Any) -> Any:
    """`value` with None for each NaN or infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(finite(value), indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None


def read_users_json(path: Path) -> Any:
    """In any of the forms that `read_text` takes. JSON would keep the last of two equal keys."""

    def section(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"{key} is given twice")
        return dict(pairs)

    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=section)
    except (ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


def read_text(path: Path) -> str:
    try:
        return decoded(path.read_bytes(), path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def decoded(data: bytes, path: Path) -> str:
    """UTF-8, or UTF-16 with its BOM, with any line endings. Other encodings are not guessed."""
    try:
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def visible_files(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """At any depth and in any case, sorted. Links to folders are followed, but not in circles."""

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


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    try:
        _refuse_surprises(yaml.compose(text, yaml.SafeLoader))
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}") from None


def _refuse_surprises(node: yaml.Node | None) -> None:
    """YAML keeps the last of two equal keys, and reads 12:00:00 as 43,200, without a word."""
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        where = f"line {key.start_mark.line + 1}: {key.value}"
        if str(key.value) in seen:
            raise yaml.YAMLError(f"{where} is given twice.")
        seen.add(str(key.value))
        if value.tag.endswith((":int", ":float")) and ":" in value.value:
            raise yaml.YAMLError(
                f"{where}: {value.value} would be read in base 60. Write a plain number (a time "
                "limit is in minutes), or put text in quotes."
            )
        _refuse_surprises(value)


def check_version(path: Path, data: Any, supported: int) -> None:
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} has no whole-number format_version.")
    if version > supported:
        raise UserError(
            f"{path} has format_version {version}, and this Stillhouse reads up to {supported}. "
            "Upgrade Stillhouse."
        )


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(paths: Sequence[Path]) -> str:
    """Of the files' content, in order. Beyond a gigabyte in all, of sizes and samples of it."""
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


@contextmanager
def appearing(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill, which then becomes `folder`: whole, or not at all."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
