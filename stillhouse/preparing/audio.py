"""Preparing recordings: a manifest for each split, which keeps the edits that a user has made."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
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
from .folder import RECORD, SKIPPED, another_source, claim, write_index
from .record import read_record, stamps, write_record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_ORDER = ("train", "valid", "evaluate", "generate")
_SPLITS = (*_ORDER[1:], "train")  # as they are written: the last manifest marks the end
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
    parked: dict[str, Row] = field(
        default_factory=dict
    )  # its line in each, while it cannot be read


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
    try:
        before = {k: _Known(**v) for k, v in (read_record(out) or {"files": {}})["files"].items()}
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{out / RECORD} is damaged. Delete it, and prepare again.") from None
    now = _probed(found.files, out, before, found.skips, progress)
    if not now:
        found.skips.report(None)
        if not earlier:
            (out / INDEX).unlink()
        raise UserError(f"Found no readable audio in {source}. Supported: {', '.join(SUFFIXES)}.")
    manifests = {name: _rows(out / name) for name in _SPLITS}
    if earlier and earlier.format_version == 1 and not before:
        before = _of_first_version(earlier, now, manifests)
    unrecorded = {path: each for path, each in _listed(manifests).items() if path in now}
    for path in unrecorded.keys() - before.keys():  # as after a kill
        before[path] = replace(now[path], splits=unrecorded[path].splits)
    present = {str(_place(file, out)) for file in found.files}
    _refuse_changes(out, before, now, manifests, present)
    now, parked = _with_splits(now, before), _parked(before, present - now.keys(), manifests)
    if parked:  # before their lines leave the manifests
        write_record(out, {"files": {k: vars(v) for k, v in (before | parked).items()}})
    for name, rows in manifests.items():
        if (merged := _merged(name, rows, before, now)) != rows:
            (out / name).mkdir(exist_ok=True)
            lines = (json.dumps(row) + "\n" for row in merged)
            files.write_text(out / name / MANIFESTS[0], "".join(lines))
    write_record(out, {"files": {path: vars(each) for path, each in (now | parked).items()}})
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
    paths = {name: sorted(p for p, each in whole.items() if name in each.splits) for name in _ORDER}
    if index.source == f"{seed_from(paths, [each.row['duration'] for each in whole.values()]):x}":
        return whole  # so a recording that no manifest has was taken out by hand
    return _listed(manifests)


def _listed(manifests: dict[str, list[Row] | None]) -> dict[str, _Known]:
    """What the manifests alone say of each recording."""
    listed: dict[str, _Known] = {}
    for name, rows in manifests.items():
        for row in rows or ():
            each = listed.get(row["path"]) or _Known(row | {"description": None}, "", "", None)
            own = (name, "generate") if name == "evaluate" else (name,)
            splits = sorted({*each.splits, *own}, key=_ORDER.index)
            listed[row["path"]] = replace(each, splits=tuple(splits))
    return listed


def _parked(
    before: dict[str, _Known], unreadable: set[str], manifests: dict[str, list[Row] | None]
) -> dict[str, _Known]:
    """Keep the lines of the recordings that can no longer be read, for when they are mended."""
    parked = {
        path: replace(each, stamp="?", parked=dict(each.parked))
        for path, each in before.items()
        if path in unreadable
    }
    for name, rows in manifests.items():
        for row in rows or ():
            if each := parked.get(row["path"]):
                each.parked[name] = row
    return parked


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
    if now.keys() - before.keys():  # one that was lent to several splits now keeps to its first
        splits = {
            p: own[:1]
            if own[:1] in (("train",), ("valid",)) and now[p].named_split not in of_named
            else own
            for p, own in splits.items()
        }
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
    listed = {row["path"] for row in rows or ()}
    mended = [x.parked[split] for p, x in before.items() if split in x.parked and p not in listed]
    for row in [*(rows or ()), *mended]:
        then, fresh = before.get(row["path"]), now.get(row["path"])
        if then and fresh and split in then.splits and split not in fresh.splits:
            continue
        if then and fresh:
            unedited = (key for key in _FROM_THE_SOURCE if row.get(key) == then.row.get(key))
            kept.append(row | {k: fresh.row[k] for k in unedited if fresh.row[k] != row.get(k)})
        elif not then:  # or else it can no longer be read, and is among the skipped
            kept.append(row)
    written = (path for path, each in before.items() if split in each.splits and rows is not None)
    there = {*(row["path"] for row in kept), *written}
    return kept + [now[p].row for p in sorted(now) if split in now[p].splits and p not in there]
