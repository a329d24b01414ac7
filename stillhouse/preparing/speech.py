"""Preparing speech: recordings and their texts become shards of a codec's tokens."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch

from ..base import files, reading
from ..base.errors import UserError
from ..base.links import Link
from ..base.rng import seed_from
from ..cards.dependency_copies import SMALL_BYTES, copy_model
from ..cards.references import follow
from ..cards.saved import SavedModel
from ..data.prepared import INDEX, is_prepared, read_index
from ..data.skips import Skips, reason_of
from ..data.sources.archives import Unpacker
from ..data.sources.media import SPEECH, Choices
from ..data.sources.search import find_media
from ..data.speech.shards import CONFIG, LIST, Shard, Utterance, read_labels, write_shard
from ..data.speech.sources import Spoken, utterances_of
from ..models.audio.codec import Codec
from ..pipelines.audio import load_audio_model
from ..pipelines.coding import encoded_recording, name_of
from .folder import RECORD, SKIPPED, claim, clear_partial, write_index
from .record import Entry, Plan, labels_hash, stamps

FORMAT_VERSION = 2
SHARD_SIZE = 1000
_HELD_OUT, _MOST_HELD_OUT = 20, 500  # one in this many, up to
_CODEC = "codec"
_FOLDERS = {None: "train", "train": "train", "valid": "dev", "test": "test"}  # of a source's splits
_ADDED = ("audio_duration", "codec")  # to a label, when it is stored
_SAMPLE_BYTES = 4096

Progress = Callable[[int, int], None]


@dataclass(frozen=True, kw_only=True)
class SpeechIndex:
    format_version: int = FORMAT_VERSION
    kind: Literal["speech"] = "speech"
    source: str | None = None  # in version 1, a fingerprint of the files and their labels
    codec: Link


def codec_of(shards: Sequence[Shard]) -> SavedModel | None:
    """The codec of the shards' first prepared folder. Their labels show if they all share it."""
    above = dict.fromkeys(Path(shard.tar).parent.parent for shard in shards)
    if (folder := next(filter(is_prepared, above), None)) is None:
        return None
    link = read_index(folder, SpeechIndex).codec
    return follow(replace(link, copy=link.copy and str((folder / link.copy).absolute())))


def prepare_speech(
    source: Path,
    out: Path,
    saved: SavedModel,
    device: torch.device,
    choices: Choices | None = None,
    progress: Progress = lambda *_: None,
) -> dict[str, int]:
    """Encode speech into shards, keeping existing ones. Returns the count of each split."""
    found = find_media(source, SPEECH, choices, out)
    by_id = {each.label["id"]: each for each in _shuffled(utterances_of(found.files))}
    codec = load_audio_model(saved, device)
    small = not saved.revision and saved.nbytes <= SMALL_BYTES
    index = SpeechIndex(codec=replace(saved.link(), copy=_CODEC if small else None))
    earlier = claim(out, source, index, [*_FOLDERS.values(), _CODEC, CONFIG])
    if small and not (out / _CODEC).is_dir():
        with files.appearing(out / _CODEC) as partial:
            copy_model(saved, partial)
    with _Encoder(codec, found.skips) as encoder:
        plan = _plan(out, by_id, earlier, encoder)
        write_index(out, index)
        shards = {place: [by_id[name] for name in names] for place, names in plan.shards().items()}
        counts = _write_shards(shards, out, encoder, progress)
    found.skips.report(out / SKIPPED if counts["train"] else None)
    if not counts["train"]:
        for name in (*plan.counts, _CODEC):  # so that the next try may use the folder
            shutil.rmtree(out / name, ignore_errors=True)
        for name in (RECORD, INDEX):
            (out / name).unlink()
        raise UserError("None of the recordings for training could be read.")
    return counts


def _shuffled(utterances: list[Spoken]) -> list[Spoken]:
    """Mix the utterances by their ids. Those in an archive keep its order, in which it is read."""
    return sorted(
        utterances, key=lambda x: -1 if x.file and x.file.member else seed_from(x.label["id"])
    )


def _plan(
    out: Path, by_id: dict[str, Spoken], earlier: SpeechIndex | None, encoder: "_Encoder"
) -> Plan:
    media = [each.file for each in by_id.values() if each.file]
    wanted = {
        name: Entry(_FOLDERS[file.split], stamp, _hash_of(by_id[name].label, file.split))
        for name, file, stamp in zip(by_id, media, stamps(media), strict=True)
    }
    plan = Plan.read(out)
    if plan is None and earlier and earlier.format_version == 1:
        plan = _of_first_version(out, by_id, wanted, earlier)
    plan = plan or Plan()
    if all(entry.split != "dev" for entry in wanted.values()):
        free = [name for name, entry in wanted.items() if entry.split == "train"]
        dev = [n for n in free if n in plan.entries and plan.entries[n].split == "dev"]
        new = sorted((name for name in free if name not in plan.entries), key=seed_from)
        count = min(max(len(free) // _HELD_OUT, len(free) > 1), _MOST_HELD_OUT) - len(dev)
        wanted |= {n: wanted[n]._replace(split="dev") for n in [*dev, *new[: max(count, 0)]]}

    def lacking(split: str, number: int, names: list[str]) -> set[str] | None:
        tar = _tar(out, split, number)
        return set(names) - read_labels(tar.with_suffix(".jsonl")).keys() if tar.exists() else None

    return plan.extended(out, wanted, SHARD_SIZE, lacking, lambda n: bool(encoder(by_id[n])))


def _hash_of(label: dict[str, Any], split: str | None) -> str:
    return labels_hash(sorted(x for x in label.items() if x[0] not in _ADDED), split)


def _of_first_version(
    out: Path, by_id: dict[str, Spoken], wanted: dict[str, Entry], index: SpeechIndex
) -> Plan:
    """Work out the plan of a folder of version 1, which has no record, from its labels."""
    plan, same = Plan(), fingerprint(list(by_id.values())) == index.source
    for split in ("train", "dev"):
        for number, tar in enumerate(sorted((out / split).glob("shard_*.tar"))):
            plan.counts[split] = number + 1
            for name, label in read_labels(tar.with_suffix(".jsonl")).items():
                path = Path(by_id[name].recording.path) if name in by_id else None
                unchanged = path and (same or path.stat().st_mtime <= tar.stat().st_mtime)
                stamp = wanted[name].stamp if unchanged else ""
                plan.entries[name] = Entry(split, stamp, _hash_of(label, None), number)
    return plan


def fingerprint(utterances: Sequence[Spoken]) -> str:
    digest = hashlib.sha256()
    for label, recording, _ in utterances:
        digest.update(ascii(sorted(label.items())).encode())
        with suppress(OSError), Path(recording.path).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(size // 2)  # an edit in place may keep the size
            digest.update(str(size).encode() + file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def write_splits(splits: Mapping[str, Sequence[Spoken]], out: Path, codec: Codec) -> None:
    """Encode built-in speech, which needs no record of its files."""
    shards = {
        (split, start // SHARD_SIZE): utterances[start : start + SHARD_SIZE]
        for split, utterances in splits.items()
        for start in range(0, len(utterances), SHARD_SIZE)
    }
    with _Encoder(codec, skips := Skips()) as encoder:
        counts = _write_shards(shards, out, encoder, lambda *_: None)
    skips.report(None)
    if not counts["train"]:
        raise UserError("None of the recordings for training could be read.")


def _tar(out: Path, split: str, number: int) -> Path:
    return out / split / f"shard_{number:06d}.tar"


def _write_shards(
    shards: Mapping[tuple[str, int], Sequence[Spoken]],
    out: Path,
    encoder: "_Encoder",
    progress: Progress,
) -> dict[str, int]:
    """Write the missing shards, and last the data config, which marks the folder complete."""
    total, done = sum(map(len, shards.values())), 0
    counts, lines = dict.fromkeys(("train", "dev"), 0), defaultdict(list)
    for (split, number), own in shards.items():
        if not (tar := _tar(out, split, number)).exists():
            kept: list[Utterance] = []
            for place, each in enumerate(own, start=done):
                kept += filter(None, [encoder(each)])
                progress(place, total)
            tar.parent.mkdir(parents=True, exist_ok=True)
            clear_partial(tar)
            write_shard(kept, tar)
        labels, done = read_labels(tar.with_suffix(".jsonl")).values(), done + len(own)
        seconds = sum(label["audio_duration"] for label in labels)
        lines[split].append(f"{tar.name} {tar.stem}.jsonl {len(labels)} {seconds:.2f}\n")
        counts[split] = counts.get(split, 0) + len(labels)
    for split, listed in lines.items():
        files.write_text(out / split / LIST, "".join(listed))
    progress(total, total)
    if counts["train"]:
        _complete_config(out / CONFIG, [split for split, count in counts.items() if count])
    return counts


def _complete_config(path: Path, splits: list[str]) -> None:
    """Write the data config. One that is there may have edits, and only gains splits."""
    config = reading.read_json(path, reading.SMALL_BYTES) if path.exists() else {}
    if lacking := [split for split in splits if split not in config]:
        ours = {split: [{"manifest_path": [f"{split}/{LIST}"], "repeat": 1}] for split in lacking}
        files.write_json(path, config | ours)


class _Encoder(Unpacker):
    """Encodes utterances, and counts those that cannot be read."""

    def __init__(self, codec: Codec, skips: Skips) -> None:
        super().__init__()
        self.codec, self.name, self.skips = codec, name_of(codec), skips

    def __call__(self, spoken: Spoken) -> Utterance | None:
        label, recording, file = spoken
        try:
            with self.local(file) if file else nullcontext(None) as path:
                recording = replace(recording, path=str(path)) if path else recording
                codes, seconds = encoded_recording(self.codec, recording)
        except (UserError, torch.OutOfMemoryError):  # every other file would fail too
            raise
        except Exception as error:  # each decoder has kinds of its own
            reason = reason_of(error, Path(recording.path))
            self.skips.add(file.name if file else recording.path, reason)
            return None
        added = dict(zip(_ADDED, (round(seconds, 3), self.name), strict=True))
        return Utterance(label | added, codes.numpy())
