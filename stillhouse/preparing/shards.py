"""Writing pictures or clips a shard at a time, so that a kill loses at most one shard."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any

from torch import Tensor

from ..base.tensors import write_tensors
from ..data.buckets import Shape
from ..data.conditions import tensors_of
from ..data.prepared import (
    INDEX,
    NULL,
    ShardMetadata,
    read_metadata,
    shard_path,
    split_folder,
    text_key,
    write_shard,
)
from ..data.skips import reason_of, skip_line
from ..data.sources.archives import Unpacker
from ..data.sources.media import MediaFile
from ..data.sources.search import Found
from ..models.encoders import Encoders
from .first_version import plan_of_shards
from .folder import RECORD, SKIPPED, clear_partial, write_index
from .record import Entry, Plan, labels_hash, stamps

logger = logging.getLogger(__name__)

OWN = ("shard_*", NULL, "valid", "test")  # what is written, beside the index

Progress = Callable[[int, int], None]
Pixels = Iterator[tuple[MediaFile, Tensor]]


@dataclass(frozen=True)
class Prepared:
    """The result of one preparing job, which counts the shards that it found already written."""

    index: Any
    counts: dict[str, int]  # of each split
    skipped: int  # files that could not be read
    new: int  # files that this job encoded
    buckets: dict[Shape, list[str]]  # the files of each size, in all splits

    @property
    def kept(self) -> int:
        return self.counts.get("train", 0)


@dataclass
class ShardWriter:
    """Writes the shards that a folder lacks. `part` is this job's number, of so many."""

    source: Path
    out: Path
    found: Found
    read: Callable[[Path, str], Tensor] | None  # from a path and a name; None for prompts alone
    pack: Callable[[Pixels], dict[str, Tensor]]  # a shard's tensors, but for its texts
    encoders: Encoders | None
    shard_size: int
    part: tuple[int, int] = (0, 1)
    progress: Progress = lambda done, total: None

    def __post_init__(self) -> None:
        self._files = {file.name: file for file in self.found.files}
        self._unpacker, self._done, self._total = Unpacker(), 0, 0

    def write(self, index: Any, earlier: Any) -> Prepared:
        """Write each split's index and this job's shards. `earlier` is the index that was there."""
        with self._unpacker:
            plan = self._plan(earlier)
            index = replace(index, held_out=tuple(sorted(plan.counts.keys() - {"train"})))
            for split, count in plan.counts.items():
                own = replace(index, shards=count, held_out=index.held_out * (split == "train"))
                write_index(split_folder(self.out, split), own)
            return self._write_shards(plan, replace(index, shards=plan.counts["train"]))

    def _plan(self, earlier: Any) -> Plan:
        media = self.found.files
        marks = stamps(media) if self.read else [""] * len(media)
        wanted = {
            file.name: Entry(file.split or "train", stamp, labels_hash(file.texts, file.split))
            for file, stamp in zip(media, marks, strict=True)
        }
        plan = Plan.read(self.out)
        if plan is None and earlier and earlier.format_version == 1:
            plan = plan_of_shards(self.source, self.out, earlier, media, wanted, self.shard_size)
        return (plan or Plan()).extended(
            self.out, wanted, self.shard_size, self._lacking, self._now_reads
        )

    def _lacking(self, split: str, number: int, names: list[str]) -> list[str] | None:
        if not (path := shard_path(split_folder(self.out, split), number)).exists():
            return None
        lines = read_metadata(path).skipped
        found = []
        for name in names if lines else ():
            start = skip_line(name, "").removesuffix(".")
            if line := next((line for line in lines if line.startswith(start)), None):
                found.append(name)
                if name in self._files:
                    self.found.skips.add(name, line.removeprefix(start).removesuffix("."))
        return found

    def _now_reads(self, name: str) -> bool:
        """Try a skipped file again, unless other jobs are at work: all must make one plan."""
        return self.part[1] == 1 and self._pixels(self._files[name]) is not None

    def _pixels(self, file: MediaFile) -> Tensor | None:
        assert self.read
        path = file.path
        try:
            with self._unpacker.local(file) as path:
                pixels = self.read(path, file.name)
        except Exception as error:  # each decoder has kinds of its own
            self.found.skips.add(file.name, reason_of(error, path))
            return None
        self.found.skips.reasons.pop(file.name, None)
        return pixels

    def _write_shards(self, plan: Plan, index: Any) -> Prepared:
        (part, parts), shards = self.part, plan.shards()
        self._total = sum(len(names) for (_, n), names in shards.items() if n % parts == part)
        counts, ends, new = dict.fromkeys(plan.counts, 0), dict.fromkeys(plan.counts, 0), 0
        buckets = defaultdict(list)
        for (split, number), names in shards.items():
            ends[split] += len(names)
            if number % parts != part:
                continue
            path, done = shard_path(split_folder(self.out, split), number), self._done
            clear_partial(path)
            if not path.exists():
                media = [self._files[name] for name in names]
                new += self._write_shard(path, media, ends[split], bool(index.buckets))
            counts[split] += len((metadata := read_metadata(path)).captions)
            kept = (name for name in names if name not in self.found.skips.reasons)
            for size, name in zip(metadata.sizes or (), kept, strict=False):
                buckets[tuple(size)].append(name)
            self._done = done + len(names)
            self.progress(self._done, self._total)
        if parts == 1 and not counts["train"]:
            self.found.skips.report(None)
            self._remove(shards)
        else:
            listing = SKIPPED if parts == 1 else SKIPPED.replace(".", f"_{part}.")
            for earlier in self.out.glob(SKIPPED.replace(".", "_[0-9]*.")) if parts == 1 else ():
                earlier.unlink()
            self.found.skips.report(self.out / listing)
            self._write_empty_prompt(plan, index)
        return Prepared(index, counts, self._total - sum(counts.values()), new, dict(buckets))

    def _write_shard(self, path: Path, media: Sequence[MediaFile], end: int, sized: bool) -> int:
        kept, skipped, sizes = list[MediaFile](), list[str](), list[list[int]]()

        def readable() -> Pixels:
            for file in media:
                self.progress(self._done, self._total)
                self._done += 1
                if (pixels := self._pixels(file)) is None:
                    skipped.append(skip_line(file.name, self.found.skips.reasons[file.name]))
                else:
                    kept.append(file)
                    sizes.append(list(pixels.shape[1:]))
                    yield file, pixels

        tensors = self.pack(readable()) if self.read else {}
        kept = kept if self.read else list(media)
        for row, file in enumerate(kept if self.encoders else ()):
            for choice, text in enumerate(file.texts or [""]):
                assert self.encoders
                tensors |= tensors_of(self.encoders.embed_one(text), text_key(row, choice))
        others = {str(row): list(file.texts[1:]) for row, file in enumerate(kept) if file.texts[1:]}
        texts = [file.text for file in kept]
        write_shard(path, tensors, ShardMetadata(texts, skipped, end, others, sizes * sized))
        return len(kept)

    def _write_empty_prompt(self, plan: Plan, index: Any) -> None:
        paths = [split_folder(self.out, split) / NULL for split in plan.counts]
        if self.encoders and self.part[0] == 0 and not all(path.exists() for path in paths):
            embedded = tensors_of(self.encoders.embed_negative(None), "text")
            if (negative := getattr(index, "negative_prompt", None)) is not None:
                embedded |= tensors_of(self.encoders.embed_negative(negative), "negative")
            for path in paths:
                clear_partial(path)
                write_tensors(embedded, path, {})

    def _remove(self, shards: dict[tuple[str, int], list[str]]) -> None:
        """Remove what was written, so that the next try may use the folder."""
        for split, number in shards:
            shard_path(split_folder(self.out, split), number).unlink()
        for split in {split for split, _ in shards} - {"train"}:
            (split_folder(self.out, split) / INDEX).unlink()
        (self.out / RECORD).unlink()
        (self.out / INDEX).unlink()


def each_apart(noun: str, encoders: Encoders | None, rows: Pixels) -> dict[str, Tensor]:
    """Pack a shard with a tensor `NOUN.ROW` for each sample, so that their shapes may differ."""
    xs = (encoders.encode(x[None] * (2 / 255) - 1)[0] if encoders else x for _, x in rows)
    return {f"{noun}.{row}": x.cpu().contiguous() for row, x in enumerate(xs)}


def report_cropping(cropped: dict[str, float], noun: str) -> None:
    """Say how much of the files that were read has been cut away."""
    if cut := {name: share for name, share in cropped.items() if share >= 0.005}:
        worst = max(cut, key=cut.__getitem__)
        logger.info(
            "%s",
            f"Cropped {len(cut):,} of {len(cropped):,} {noun}s, by {mean(cut.values()):.0%} "
            f"of their area on average, and {worst} by {cut[worst]:.0%}. --pad keeps all.",
        )
