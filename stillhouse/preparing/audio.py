"""Preparing recordings: a manifest for each split, which keeps the edits that a user has made."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..base import files
from ..base.errors import UserError
from ..base.extras import need
from ..base.rng import seed_from
from ..data.audio.files import SUFFIXES, probe
from ..data.audio.manifest import MANIFESTS, Recording, manifest_in, read_manifest
from ..data.audio.sidecars import captions_beside
from ..data.prepared import INDEX
from ..data.skips import Skips, reason_of, some_of
from ..data.sources.archives import Unpacker
from ..data.sources.media import SOUNDS, Choices, MediaFile
from ..data.sources.search import find_media
from ..data.tables import json_lines
from .folder import SKIPPED, another_source, claim, write_index
from .record import read_record, stamps, write_record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_SPLITS = ("valid", "evaluate", "generate", "train")  # the last manifest marks the end
_UNPACKED = "recordings"
_HELD_OUT = 20  # one file in this many validates, and another evaluates
_FROM_THE_SOURCE = ("duration", "sample_rate", "description")

Row = dict[str, Any]  # a manifest's line, with whatever keys a user has added


@dataclass(frozen=True, kw_only=True)
class AudioIndex:
    format_version: int = FORMAT_VERSION
    kind: Literal["audio"] = "audio"
    source: str | None = None  # in version 1, a fingerprint of the files and their splits


@dataclass(frozen=True)
class _Known:
    """A recording as it was last prepared, by which a user's edits can be told."""

    row: Row
    name: str
    stamp: str
    named_split: str | None  # by the source
    splits: tuple[str, ...] = ()  # whose manifests it was written to


def prepare_audio(
    source: Path,
    out: Path,
    choices: Choices | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, list[Recording]]:
    """Write each split's manifest. The recordings stay in place, named by absolute paths."""
    need("soundfile")
    found = find_media(source, SOUNDS, choices, out)
    earlier = claim(out, source, AudioIndex(), [*_SPLITS, _UNPACKED])
    record = (read_record(out) or {}).get("files", {})
    before = {path: _Known(**each) for path, each in record.items()}
    now = _probed(found.files, out, before, found.skips, progress)
    if not now:
        found.skips.report(None)
        if not earlier:
            (out / INDEX).unlink()
        raise UserError(f"Found no readable audio in {source}. Supported: {', '.join(SUFFIXES)}.")
    manifests = {name: _rows(out / name) for name in _SPLITS}
    if earlier and earlier.format_version == 1 and not before:
        before = _of_first_version(earlier, now, manifests)
    _refuse_changes(out, before, now, manifests, {str(_place(f, out)) for f in found.files})
    now = _with_splits(now, before)
    for name, rows in manifests.items():
        if (merged := _merged(name, rows, before, now)) != rows:
            (out / name).mkdir(exist_ok=True)
            lines = (json.dumps(row) + "\n" for row in merged)
            files.write_text(out / name / MANIFESTS[0], "".join(lines))
    write_record(out, {"files": {path: asdict(each) for path, each in now.items()}})
    write_index(out, AudioIndex())
    found.skips.report(out / SKIPPED)
    if before:
        added = len(now.keys() - before.keys())
        logger.info("Added %d recordings to the manifests, whose edits are kept.", added)
    return {name: read_manifest(manifest_in(out / name) or out / name) for name in _SPLITS}


def _place(file: MediaFile, out: Path) -> Path:
    """Where a recording is read in training. One from an archive is unpacked."""
    return (
        Path(os.path.normpath(out.absolute() / _UNPACKED / file.name)) if file.member else file.path
    )


def _probed(
    media: list[MediaFile],
    out: Path,
    before: dict[str, _Known],
    skips: Skips,
    progress: Callable[[int, int], None],
) -> dict[str, _Known]:
    """Check the recordings that are new or have changed."""
    known, short = {}, []
    with Unpacker() as unpacker:
        for done, (file, stamp) in enumerate(zip(media, stamps(media), strict=True)):
            progress(done, len(media))
            then = before.get(str(path := _place(file, out)))
            if then and then.stamp == stamp and path.exists():
                duration, rate = then.row["duration"], then.row["sample_rate"]
            else:
                try:
                    if file.member:
                        path.parent.mkdir(parents=True, exist_ok=True)
                        with files.replacing(path) as partial:
                            unpacker.unpack(file.member, partial)
                    duration, rate, claimed = probe(path)
                except Exception as error:  # each decoder has kinds of its own
                    skips.add(file.name, reason_of(error, path))
                    continue
                if claimed > duration:
                    short.append(
                        f"{file.name} has {duration:.1f} s of the {claimed:.1f} s it claims"
                    )
            row = asdict(Recording(str(path), duration, rate, description=_description(file)))
            known[str(path)] = _Known(row, file.name, stamp, file.split)
    progress(len(media), len(media))
    if short:
        logger.warning("Some recordings are cut short: %s.", some_of(short))
    return known


def _description(file: MediaFile) -> str | list[str] | None:
    """A recording's captions, unless training reads them from a sidecar, which may change."""
    if not file.texts or (not file.listings[0].table and captions_beside(file.path) == file.texts):
        return None
    return list(file.texts) if len(file.texts) > 1 else file.text


def _rows(folder: Path) -> list[Row] | None:
    if (path := manifest_in(folder)) is None:
        return None
    if rows := [row for _, row in json_lines(path)]:
        paths = (os.path.abspath(each.path) for each in read_manifest(path))  # noqa: PTH100 (for `..`)
        return [row | {"path": full} for row, full in zip(rows, paths, strict=True)]
    return rows


def _of_first_version(
    index: AudioIndex, now: dict[str, _Known], manifests: dict[str, list[Row] | None]
) -> dict[str, _Known]:
    """What a folder of version 1, which has no record, was prepared from."""
    then = {
        path: replace(each, named_split=None, row=each.row | {"description": None})
        for path, each in now.items()
    }
    whole = _with_splits(then, {})
    order = ("train", "valid", "evaluate", "generate")
    paths = {name: sorted(p for p, each in whole.items() if name in each.splits) for name in order}
    if index.source == f"{seed_from(paths, [each.row['duration'] for each in whole.values()]):x}":
        return whole  # so a recording that no manifest has was taken out by hand
    listed: dict[str, _Known] = {}
    for name, rows in manifests.items():
        for row in rows or ():
            each = listed.get(row["path"]) or _Known(row | {"description": None}, "", "", None)
            listed[row["path"]] = replace(each, splits=(*each.splits, name))
    return listed


def _refuse_changes(
    out: Path,
    before: dict[str, _Known],
    now: dict[str, _Known],
    manifests: dict[str, list[Row] | None],
    present: set[str],
) -> None:
    listed = {row["path"] for rows in manifests.values() for row in rows or ()}
    remedy = "Take their lines out of the manifests, or name a new folder."
    if gone := [path for path in before if path in listed and path not in present]:
        raise another_source(out, f"{some_of(gone)} (gone)", remedy)
    moved = [
        each.name
        for path, each in now.items()
        if path in before and (each.named_split or "train") != (before[path].named_split or "train")
    ]
    if moved:
        raise another_source(out, f"{some_of(moved)} (another split)")


def _with_splits(now: dict[str, _Known], before: dict[str, _Known]) -> dict[str, _Known]:
    """Assign new files to splits: the source's, or else by an order that their names fix."""
    named = {each.named_split for each in now.values()}
    testing = ("evaluate", "generate")
    of_named = {"valid": ("valid", *testing * ("test" not in named)), "test": testing}
    splits = {path: tuple(before[path].splits) for path in now if path in before}
    for path, each in now.items():
        if each.named_split in of_named:
            splits.setdefault(path, of_named[each.named_split])
    free = [path for path, each in now.items() if each.named_split not in of_named]
    new = sorted((p for p in free if p not in splits), key=lambda p: seed_from(now[p].name))
    needed = [("valid",)] * ("valid" not in named) + [testing] * named.isdisjoint(of_named)
    for own in needed:
        held = sum(own[0] in splits[path] for path in free if path in splits)
        spare = len(new) - (not any("train" in each for each in splits.values()))
        count = max(min(max(len(free) // _HELD_OUT, 1) - held, spare), 0)
        splits, new = splits | dict.fromkeys(new[:count], own), new[count:]
    splits |= dict.fromkeys(new, ("train",))
    for own in needed:
        if not any(own[0] in each for each in splits.values()):
            logger.warning("With %d file(s), %s cannot have its own.", len(free), own[0])
            lender = min(free, key=lambda path: "valid" not in splits[path])
            splits[lender] += own
    return {path: replace(each, splits=splits[path]) for path, each in now.items()}


def _merged(
    split: str, rows: list[Row] | None, before: dict[str, _Known], now: dict[str, _Known]
) -> list[Row]:
    """A manifest with the new recordings. A value follows the source unless it was edited."""
    kept = []
    for row in rows or ():
        then, fresh = before.get(row["path"]), now.get(row["path"])
        if then and fresh:
            unedited = (key for key in _FROM_THE_SOURCE if row.get(key) == then.row.get(key))
            kept.append(row | {k: fresh.row[k] for k in unedited if fresh.row[k] != row.get(k)})
        elif not then:  # or else it can no longer be read, and is among the skipped
            kept.append(row)
    there = {row["path"] for row in kept} | (before.keys() if rows is not None else set())
    return kept + [now[p].row for p in sorted(now) if split in now[p].splits and p not in there]
