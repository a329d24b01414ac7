"""OmniVoice's shards: a WebDataset tar of `ID.npy` tokens, a JSONL of labels, and their lists."""

import hashlib
import io
import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...base import files, reading
from ...base.errors import UserError
from ...base.rng import seed_from
from ...base.schema import Count, parse
from ..batch import Dataset
from ..rows import column_name, tidy
from ..tables import json_lines

LIST = "data.lst"
CONFIG = "data_config.json"
OTHER_TEXTS = "other_texts"  # a label's further transcripts, of which training draws one

_LINE = re.compile(r"(.+?\.tar(?:\.gz)?)\s+(.+?)\s+(\d+)\s+[\d.e+-]+", re.IGNORECASE)
_LONGEST_LINE = 9000  # two paths
_STYLES = ("language_id", "instruct")  # tidied, as they are for generating
_TEXTS = ("text", "text_pinyin", *_STYLES)
_HASHED_BYTES = 1 << 30


class Shard(NamedTuple):
    tar: str
    labels: str
    size: int  # examples


class Utterance(NamedTuple):
    label: dict[str, Any]
    codes: np.ndarray  # [K, T]


@dataclass(frozen=True)
class Tokens:
    """What a run expects of a shard's audio tokens."""

    codebooks: int
    cardinality: int
    codec: str | None  # its digest, which the labels of prepared data name
    used: int | None = None  # the first so many codebooks, which are enough


def write_shard(utterances: Sequence[Utterance], tar: Path) -> None:
    """Write a tar of tokens atomically, after its labels, so a tar that exists is complete."""
    lines = (json.dumps(each.label) + "\n" for each in utterances)
    files.write_text(tar.with_suffix(".jsonl"), "".join(lines))
    with files.replacing(tar) as partial, tarfile.open(partial, "w") as archive:
        for label, codes in utterances:
            np.save(
                data := io.BytesIO(), codes.astype(np.int16 if codes.max() < 1 << 15 else np.int32)
            )
            member = tarfile.TarInfo(f"{label['id']}.npy")
            member.size = data.tell()
            archive.addfile(member, io.BytesIO(data.getvalue()))


def read_labels(path: Path) -> dict[str, dict[str, Any]]:
    labels: dict[str, dict[str, Any]] = {}
    for where, record in json_lines(path):
        label = {column_name(k): v for k, v in record.items()} if isinstance(record, dict) else {}
        if labels.setdefault(check_label(label, where)["id"], label) is not label:
            raise UserError(f"{where} has the id {label['id']!r} a second time.")
    return labels


def check_label(label: dict[str, Any], where: str) -> dict[str, Any]:
    """Validate a label, and turn its id and its texts into strings."""
    for key in ("id", *_TEXTS):
        value = label.get(key)
        if isinstance(value, list | dict) or (value is None and key in ("id", "text")):
            raise UserError(f"{where} needs one text as its {key}.")
        if value is not None:
            label[key] = tidy(str(value)) if key in _STYLES else str(value)
    others = label.get(OTHER_TEXTS, [])
    if not (isinstance(others, list) and all(isinstance(text, str) for text in others)):
        raise UserError(f"{where}: {OTHER_TEXTS} must be a list of texts.")
    start = label.get("clean_start_token_idx")
    if start is not None and not (type(start) is int and start >= 0):
        raise UserError(f"{where}: clean_start_token_idx must be a whole number of frames.")
    return label


def read_shard(shard: Shard, tokens: Tokens) -> list[Utterance]:
    labels, found = read_labels(Path(shard.labels)), []
    for name, codes in _arrays(shard.tar):
        if (label := labels.get(name)) is None:
            raise UserError(f"{shard.labels} has no label for {name!r}, which is in {shard.tar}.")
        if problem := _misfit(codes, label, tokens):
            raise UserError(f"{shard.tar} holds another codec's tokens: {name!r} {problem}.")
        found.append(Utterance(label, codes))
    if len(found) != shard.size:
        raise UserError(
            f"{shard.tar} holds {len(found)} examples, and its list says {shard.size}. "
            "It may have been cut short."
        )
    return found


def _arrays(tar: str) -> Iterator[tuple[str, np.ndarray]]:
    try:
        with tarfile.open(tar) as archive:
            for member in archive:
                name = member.name.removeprefix("./")
                wanted = name.lower().endswith(".npy") and not Path(name).name.startswith("._")
                if wanted and member.isfile() and (file := archive.extractfile(member)):
                    yield name[:-4], np.load(io.BytesIO(file.read()), allow_pickle=False)
    except (OSError, EOFError, ValueError, tarfile.TarError) as error:
        reason = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
        raise UserError(f"Cannot read {tar}: {reason.splitlines()[0]}.") from None


def _misfit(codes: np.ndarray, label: dict[str, Any], tokens: Tokens) -> str | None:
    counts = range(tokens.used or tokens.codebooks, tokens.codebooks + 1)
    if codes.ndim != 2 or len(codes) not in counts or codes.dtype.kind not in "iu":
        return (
            f"is {codes.dtype} {list(codes.shape)}, and not integers [{tokens.codebooks}, frames]"
        )
    if codes.size and not 0 <= codes.min() <= codes.max() < tokens.cardinality:
        return (
            f"has codes from {codes.min()} to {codes.max()}, in codebooks of {tokens.cardinality}"
        )
    if tokens.codec and label.get("codec") not in (None, tokens.codec):
        return f"was encoded by {label['codec']}, and this run's codec is {tokens.codec}"
    return None


def read_list(path: Path) -> list[Shard]:
    """Read a list of shards. Each line has a tar, its labels, their count and their seconds."""
    shards = []
    for where, line in reading.filled_lines(path):
        if not (match := _LINE.fullmatch(line[:_LONGEST_LINE])):
            raise UserError(f"{where} must be: TAR JSONL COUNT SECONDS")
        tar, labels = (_found(name, where, path) for name in match.group(1, 2))
        shards.append(Shard(str(tar), str(labels), int(match[3])))
    return shards


def _found(name: str, where: str, beside: Path) -> Path:
    """Find a file that another names: relative to that one, or else to the working folder."""
    for path in (beside.parent / Path(name).expanduser(), Path(name)):
        if path.is_file():
            return path.absolute()
    raise UserError(f"{where} names {name}, which does not exist.")


@dataclass(frozen=True)
class _Entry:
    manifest_path: tuple[str, ...] | str
    repeat: Count = 1
    language_id: str | None = None  # as in OmniVoice, only the labels' counts


@dataclass(frozen=True)
class _Config:
    train: tuple[_Entry, ...]
    dev: tuple[_Entry, ...] | None = None
    test: tuple[_Entry, ...] | None = None


def read_config(path: Path, held_out: str = "dev") -> tuple[list[Shard], list[Shard]]:
    """The shards of train, and of dev or test: from a data config, a list, or their folder."""
    if path.is_dir():
        if not (found := [path / name for name in (CONFIG, LIST) if (path / name).is_file()]):
            raise UserError(
                f"{path} has no {CONFIG}, nor {LIST}. Make them with `stillhouse prepare speech "
                "SOURCE OUT --codec REF`, or let that finish."
            )
        path = found[0]
    if path.suffix.lower() != ".json":
        return read_list(path), []
    config = parse(_Config, reading.read_json(path, reading.SMALL_BYTES), f"{path}:")

    def shards(entries: Sequence[_Entry]) -> list[Shard]:
        return [
            shard
            for entry in entries
            for name in (
                [entry.manifest_path]
                if isinstance(entry.manifest_path, str)
                else entry.manifest_path
            )
            for shard in read_list(_found(name, str(path), path)) * entry.repeat
        ]

    return shards(config.train), shards(getattr(config, held_out) or ())


class Corpus(Dataset):
    """Endless passes over some shards, each pass in another order. It holds one at a time."""

    def __init__(
        self, shards: Sequence[Shard], tokens: Tokens, known_as: str | None = None
    ) -> None:
        self.shards = [shard for shard in shards if shard.size]
        self.tokens, self._known_as = tokens, known_as
        self._sizes = np.array([shard.size for shard in self.shards], dtype=np.int64)

    def __len__(self) -> int:
        return int(self._sizes.sum())

    def span(self, start: int, stop: int, key: object) -> Iterator[Utterance]:
        """Yield the utterances from `start` to `stop`, with the shards shuffled by `key`."""
        held: tuple[int, list[Utterance]] = (-1, [])
        while start < stop:
            turn, offset = divmod(start, len(self))
            order = np.random.default_rng(seed_from(key, turn)).permutation(len(self.shards))
            ends = self._sizes[order].cumsum()
            place = int(np.searchsorted(ends, offset, "right"))
            if held[0] != (number := int(order[place])):
                held = number, read_shard(self.shards[number], self.tokens)
            part = held[1][offset - int(ends[place]) :][: stop - start]
            yield from part
            start += len(part)

    def some(self, count: int | None) -> list[Utterance]:
        """A fixed selection of `count` utterances. None means all."""
        once = Corpus(list(dict.fromkeys(self.shards)), self.tokens)
        return list(once.span(0, min(count or len(once), len(once)), "some"))

    def languages(self) -> set[str]:
        """The language ids of all its labels."""
        labels = (read_labels(Path(name)) for name in {shard.labels for shard in self.shards})
        return {x["language_id"] for own in labels for x in own.values() if x.get("language_id")}

    def fingerprint(self) -> str:
        """A hash of the shards' content or, beyond a gigabyte, of their sizes."""
        if self._known_as:
            return self._known_as
        paths = [Path(path) for shard in self.shards for path in shard[:2]]
        sizes = [path.stat().st_size for path in paths]
        if sum(sizes) <= _HASHED_BYTES:
            return files.digest(paths)
        return hashlib.sha256(ascii(sizes).encode()).hexdigest()
