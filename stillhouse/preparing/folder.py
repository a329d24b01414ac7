"""The output folder of `stillhouse prepare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..base import files
from ..base.errors import UserError
from ..base.links import Link
from ..base.schema import plain
from ..data.prepared import INDEX, read_index

T = TypeVar("T")

SKIPPED = "skipped.txt"
RECORD = "sources.json"
_GROWING = ("format_version", "source", "count", "shards", "held_out", "classes")  # no settings
_OPTIONAL = ("buckets", "lengths")  # which version 2 does not know


def claim(out: Path, source: Path, index: T, own: Sequence[str]) -> T | None:
    """Claim an output folder. Returns the index that it has, if it was begun before.

    It must be empty, or begun with the same settings, or hold the source and nothing that matches
    `own`, the patterns of what will be written.
    """
    around = out.resolve() in source.resolve().parents
    if around:
        taken = [path for name in (*own, SKIPPED, RECORD) for path in out.glob(name)]
    else:
        taken = files.visible_files(out) if out.is_dir() else [out] * out.exists()
    if (out / INDEX).exists():
        earlier = read_index(out, type(index))
        then, now = vars(earlier), vars(index)
        if bool(then.get("buckets")) != bool(now.get("buckets")):
            raise UserError(
                f"{out} was prepared {'with' if then['buckets'] else 'without'} --buckets. Do the "
                "same, or name a new folder."
            )
        if changed := [k for k in now if k not in _GROWING and not _same(then[k], now[k])]:
            raise UserError(
                f"{out} was prepared with another {', '.join(changed)}. Name a new folder, or "
                "delete that one."
            )
        return earlier
    if taken:
        problem = f"already has {taken[0].name}" if around else "is not empty"
        raise UserError(f"{out} {problem}, and is not prepared data. Name a new folder.")
    write_index(out, index)
    return None


def _same(then: object, now: object) -> bool:
    """Whether a setting is as it was. A model may go by another name."""
    if isinstance(then, Link) and isinstance(now, Link):
        return then.same_as(now)
    return then == now


def write_index(folder: Path, index: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    content = {k: v for k, v in plain(index).items() if v or k not in _OPTIONAL}
    files.write_json(folder / INDEX, content)


def clear_partial(path: Path) -> None:
    """Remove what a killed job left of one file. Other jobs may be writing the files beside it."""
    for leftover in path.parent.glob(f".{path.name}.*.partial"):
        leftover.unlink(missing_ok=True)


def another_source(out: Path, problem: str, remedy: str = "") -> UserError:
    return UserError(
        f"{out} was prepared with another source: {problem}. Files may be added, and no more. "
        f"{remedy or 'Name a new folder, or delete that one.'}"
    )
