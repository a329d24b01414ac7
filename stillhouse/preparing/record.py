"""The record of which source file is in which shard, so that only new files are encoded."""

import functools
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..base import files, reading
from ..base.errors import UserError
from ..base.rng import seed_from
from ..data.skips import some_of
from ..data.sources.media import MediaFile, stamp_of
from .folder import RECORD, another_source

FORMAT_VERSION = 1


class Entry(NamedTuple):
    """A file of the source, as it was when its shard was planned."""

    split: str
    stamp: str  # of its content
    labels: str  # a hash of its texts, and of the split that the source gives it
    shard: int = -1


# The names that a shard lacks among those planned for it, or None if it is yet to be written.
Lacking = Callable[[str, int, list[str]], Collection[str] | None]


def stamps(media: Sequence[MediaFile]) -> list[str]:
    of_archive = functools.cache(stamp_of)
    return [
        f.member.stamp or of_archive(f.member.archive) if f.member else stamp_of(f.path)
        for f in media
    ]


def labels_hash(labels: object, split: str | None) -> str:
    return f"{seed_from(ascii(labels), split or 'train'):x}"


def read_record(out: Path) -> dict[str, Any] | None:
    if not (path := out / RECORD).exists():
        return None
    content: dict[str, Any] = reading.read_json(path, sys.maxsize)
    reading.check_version(path, content, FORMAT_VERSION)
    return content


def write_record(out: Path, content: dict[str, Any]) -> None:
    files.write_text(out / RECORD, json.dumps({"format_version": FORMAT_VERSION} | content) + "\n")


@dataclass
class Plan:
    """The shard of each file. New files get new shards, so no written shard ever changes."""

    entries: dict[str, Entry] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)  # of each split's shards

    @classmethod
    def read(cls, out: Path) -> "Plan | None":
        if (content := read_record(out)) is None:
            return None
        try:
            return cls({k: Entry(*row) for k, row in content["files"].items()}, content["shards"])
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{out / RECORD} is damaged. Name a new folder.") from None

    def shards(self) -> dict[tuple[str, int], list[str]]:
        """The names in each shard, by its split and its number."""
        names = defaultdict(list)
        for name, entry in self.entries.items():
            names[entry.split, entry.shard].append(name)
        return {(s, n): names[s, n] for s, count in self.counts.items() for n in range(count)}

    def extended(
        self,
        out: Path,
        wanted: Mapping[str, Entry],
        shard_size: int,
        lacking: Lacking,
        now_reads: Callable[[str], bool],
    ) -> "Plan":
        """Plan and record shards for the `wanted` files that are new, or no longer unreadable.

        A stored file that has since changed or gone is refused.
        """
        entries, problems = {}, defaultdict(list)
        for (split, number), names in self.shards().items():
            skipped = lacking(split, number, names)
            for name in names:
                now, stored = wanted.get(name), skipped is not None and name not in skipped
                if stored and (problem := _difference(self.entries[name], now)):
                    problems[problem].append(name)
                elif (
                    now
                    and now.split == split
                    and (stored or skipped is None or not now_reads(name))
                ):
                    entries[name] = now._replace(shard=number)
        if problems:
            found = (f"{some_of(names)} ({problem})" for problem, names in problems.items())
            raise another_source(out, "; ".join(found))
        new, counts = defaultdict(list), dict(self.counts)
        for name, entry in wanted.items():
            if name not in entries:
                new[entry.split].append(name)
        for split, names in new.items():
            for place, name in enumerate(names):
                number = self.counts.get(split, 0) + place // shard_size
                entries[name], counts[split] = wanted[name]._replace(shard=number), number + 1
        if (plan := Plan(entries, counts)) != self or not (out / RECORD).exists():
            write_record(out, {"shards": counts, "files": entries})
        return plan


def _difference(then: Entry, now: Entry | None) -> str | None:
    if now is None:
        return "gone"
    if now.stamp != then.stamp:
        return "changed"
    return "another text or split" if now.labels != then.labels else None
