"""Reading text as people save it, within the limits that docs/formats.md states."""

import codecs
import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from .errors import UserError

SMALL_BYTES = 1 << 20  # of a card, a job, a config or a caption, and of one line of a list
LIST_BYTES = 1 << 30  # of a manifest, a table or a list of prompts
MAX_DEPTH = 32
_MAX_VALUES = 200_000  # in a YAML file, with its aliases written out
_MAX_LETTERS = 2_000_000  # likewise
_MAX_ALIASES = 1_000
_PIECE_BYTES = 16 << 20


def read_text(path: Path, limit: int = SMALL_BYTES) -> str:
    return decoded(read_bytes(path, limit), path)


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a file of at most `limit` bytes. A `.gz` file is unpacked, and measured unpacked."""
    pieces, size = [], 0
    try:
        beyond = path.stat().st_size > limit
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while not beyond and (piece := file.read(min(_PIECE_BYTES, limit + 1))):
                pieces.append(piece)
                beyond = (size := size + len(piece)) > limit
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', '') or error}.") from None
    if beyond:
        raise too_large(path, limit)
    return b"".join(pieces)


def too_large(where: object, limit: int) -> UserError:
    return UserError(f"{where} holds more than the {limit >> 20:,} MB that such a file may.")


def decoded(data: bytes, where: object) -> str:
    """Decode UTF-8, or UTF-16 with its BOM, with any line endings. No other is guessed."""
    try:
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
        fault = text.find("\0")
        line = text.count("\n", 0, max(fault, 0))
    except UnicodeDecodeError as error:
        fault, line = error.start, data.count(b"\n", 0, error.start)
    if fault >= 0:
        raise UserError(f"{where}, line {line + 1} is not UTF-8 text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[str]:
    """Read all lines of a list file, including blank ones."""
    lines = read_text(path, LIST_BYTES).split("\n")
    for number, line in enumerate(lines, start=1):
        if len(line) > SMALL_BYTES:
            raise UserError(f"{path}, line {number} is longer than {SMALL_BYTES:,} characters.")
    return lines


def filled_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each non-blank line's location, for messages, and its text."""
    for number, line in enumerate(read_lines(path), start=1):
        if line := line.strip().lstrip("\ufeff"):  # joined files keep their marks
            yield f"{path}, line {number}", line


def read_json(path: Path, limit: int = LIST_BYTES) -> Any:
    return parse_json(read_text(path, limit), path)


def parse_json(text: str, where: object) -> Any:
    """Parse JSON, refusing deep nesting and repeated keys, of which `json` would keep the last."""

    def section(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError(
                f"{Counter(key for key, _ in pairs).most_common(1)[0][0]} is given twice"
            )
        return found

    try:
        value = json.loads(text, object_pairs_hook=section)
        too_deep = text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value)
    except RecursionError:
        too_deep = True
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if isinstance(where, Path) else ""
        raise UserError(
            f"{where}{line} is not valid JSON: {error.msg}, at column {error.colno}."
        ) from None
    except ValueError as error:
        raise UserError(f"Cannot read {where}: {error}.") from None
    if too_deep:
        raise UserError(f"{where} is nested more than {MAX_DEPTH} deep.")
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (
            x.values() if isinstance(x, dict) else x for x in level if isinstance(x, dict | list)
        )
        if not (level := [x for items in inner for x in items if isinstance(x, dict | list)]):
            return False
    return True


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, where: object) -> Any:
    try:
        check_extent(text, where)
        _refuse_surprises(yaml.compose(text, yaml.SafeLoader))
        return yaml.safe_load(text)
    except UserError:
        raise
    except (yaml.YAMLError, ValueError) as error:  # the latter for an impossible date
        reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise UserError(f"Cannot read {where}: {reason}") from None


def check_extent(text: str, where: object) -> None:
    """Refuse YAML that is too deep or too large, before it is built.

    A few aliases can stand for billions of values, or for themselves.
    """
    opened: list[tuple[str | None, int, int, int]] = []  # the anchor, and the totals before it
    anchors: dict[str | None, tuple[int, int, int]] = {}  # the values, letters and levels in each
    count = letters = deepest = aliases = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = (_MAX_VALUES, 0, 0)  # until it is closed
            opened.append((event.anchor, count, letters, deepest))
            count, deepest = count + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values, size, outer = opened.pop()
            anchors[anchor] = (count - values, letters - size, deepest - len(opened))
            deepest = max(deepest, outer)
        elif isinstance(event, yaml.AliasEvent):
            values, size, levels = anchors.get(event.anchor, (1, 0, 0))
            count, letters, aliases = count + values, letters + size, aliases + 1
            deepest = max(deepest, len(opened) + levels)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1, len(event.value), 0)
            count, letters = count + 1, letters + len(event.value)
        if deepest > MAX_DEPTH or count > _MAX_VALUES:
            fault = f"is nested more than {MAX_DEPTH} deep, or brings the file to more than "
            fault += f"{_MAX_VALUES:,} values"
        elif letters > _MAX_LETTERS:
            fault = f"brings the file to more than {_MAX_LETTERS:,} characters, aliases written out"
        elif aliases > _MAX_ALIASES:
            fault = f"brings the file to more than {_MAX_ALIASES:,} aliases"
        else:
            continue
        raise UserError(
            f"{where}, line {event.start_mark.line + 1 if event.start_mark else 1} {fault}."
        )


def _refuse_surprises(node: yaml.Node | None) -> None:
    """Refuse repeated keys and base-60 numbers.

    YAML would silently keep the last of two equal keys, and read 12:00:00 as 43,200.
    """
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
