"""The output folder of `stillhouse prepare`, and the fingerprint of its source."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base import files
from ..base.errors import UserError
from ..base.schema import plain
from ..data.prepared import INDEX, read_index
from ..data.sources import Labelled


def fingerprint(source: Path, pictures: list[Labelled]) -> str:
    digest = hashlib.sha256()
    for picture in pictures:
        stat = picture.path.stat() if picture.path.exists() else None
        name = picture.path.relative_to(source).as_posix()
        digest.update(ascii((name, picture.text, stat and (stat.st_size, stat.st_mtime))).encode())
    return digest.hexdigest()


def claim(out: Path, index: Any, own: Sequence[str]) -> None:
    """Claim an output folder: an empty one, or one that was begun with the same settings.

    Other jobs may be at work, so it clears up only after files whose names begin as in `own`.
    """
    starts = tuple(f".{name}" for name in own)
    for leftover in out.glob(".*.partial"):
        if leftover.name.startswith(starts):
            leftover.unlink()
    occupied = out.exists() and (not out.is_dir() or files.visible_files(out))
    if (out / INDEX).exists():
        then, now = plain(read_index(out, type(index))), plain(index)
        if changed := [key for key in now if key != "count" and then[key] != now[key]]:
            raise UserError(
                f"{out} was prepared with another {', '.join(changed)}. Name a new folder, or "
                "delete that one."
            )
    elif occupied:
        raise UserError(f"{out} is not empty, and is not prepared data. Name a new folder.")
    else:
        out.mkdir(parents=True, exist_ok=True)
        files.write_json(out / INDEX, plain(index))
