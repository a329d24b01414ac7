"""Going on with a folder of format version 1, which has no record of its source's files."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from ..data.prepared import INDEX, read_metadata, shard_path
from ..data.sources.media import MediaFile
from .folder import another_source
from .record import Entry, Plan, labels_hash


def plan_of_shards(
    source: Path,
    out: Path,
    index: Any,
    media: Sequence[MediaFile],
    wanted: Mapping[str, Entry],
    shard_size: int,
) -> Plan:
    """Work out which pictures or clips are in which shard, from the source's fingerprint."""
    stored = next(
        (x for x in _options(out, media) if _fingerprint(source, x) == index.source), None
    )
    if stored is None:
        raise another_source(out, "its files or their captions are not these")
    if index.kind == "videos":
        ends = [shard_size * (number + 1) for number in range(index.shards)]
    else:  # these shards were filled past the files that were skipped
        paths = takewhile(Path.exists, (shard_path(out, number) for number in count()))
        ends = [read_metadata(path).next for path in paths]
    entries = {
        file.name: Entry("train", wanted[file.name].stamp, labels_hash(file.texts[:1], None), n)
        for n, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
        for file in stored[start:end]
    }
    return Plan(entries, {"train": len(ends)})


def _options(out: Path, media: Sequence[MediaFile]) -> Iterator[Sequence[MediaFile]]:
    """Yield the files that the folder may have been made of: all, or all but those added since."""
    yield media
    made = (out / INDEX).stat().st_mtime
    yield [file for file in media if file.path.exists() and file.path.stat().st_ctime <= made]


def _fingerprint(source: Path, media: Sequence[MediaFile]) -> str:
    digest = hashlib.sha256()
    for file in media:
        stat = file.path.stat() if file.path.exists() else None
        name = "." if source.is_file() else file.name
        digest.update(ascii((name, file.text, stat and (stat.st_size, stat.st_mtime))).encode())
    return digest.hexdigest()
