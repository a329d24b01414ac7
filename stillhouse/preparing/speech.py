"""Preparing speech: recordings and their texts become shards of a codec's tokens."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch

from ..base import files
from ..base.errors import UserError
from ..base.links import Link
from ..base.rng import seed_from
from ..cards.dependency_copies import SMALL_BYTES, copy_model
from ..cards.references import follow
from ..cards.saved import SavedModel
from ..data.audio.files import converted
from ..data.prepared import INDEX, is_prepared, read_index
from ..data.speech.shards import CONFIG, LIST, Shard, Utterance, read_labels, write_shard
from ..data.speech.sources import Spoken, find_speech
from ..models.audio.codec import Codec
from ..models.weights import digest_of
from ..pipelines.audio import load_audio_model
from ..pipelines.coding import encoded
from .folder import claim

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SHARD_SIZE = 1000
_HELD_OUT, _MOST_HELD_OUT = 20, 500  # one in this many, up to
_CODEC = "codec"
_SAMPLE_BYTES = 4096

Progress = Callable[[int, int], None]


@dataclass(frozen=True, kw_only=True)
class SpeechIndex:
    format_version: int = FORMAT_VERSION
    kind: Literal["speech"] = "speech"
    source: str  # a fingerprint of the files and their labels
    codec: Link


def name_of(codec: Codec) -> str:
    """The short digest by which labels name a codec."""
    return digest_of(codec)[:16]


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
    progress: Progress = lambda *_: None,
) -> dict[str, int]:
    """Encode speech into shards, keeping existing ones. Returns the count of each split."""
    found = sorted(find_speech(source), key=lambda each: seed_from(each.label["id"]))
    codec = load_audio_model(saved, device)
    small = not saved.revision and saved.nbytes <= SMALL_BYTES
    link = replace(saved.link(), copy=_CODEC if small else None)
    claim(out, SpeechIndex(source=fingerprint(found), codec=link), [INDEX, CONFIG])
    if small and not (out / _CODEC).is_dir():
        with files.appearing(out / _CODEC) as partial:
            copy_model(saved, partial)
    held_out = min(max(len(found) // _HELD_OUT, len(found) > 1), _MOST_HELD_OUT)
    try:
        return write_splits(
            {"train": found[held_out:], "dev": found[:held_out]}, out, codec, progress
        )
    except NothingToTrainOn:
        for name in ("train", "dev", _CODEC):  # so that the next try may use the folder
            shutil.rmtree(out / name, ignore_errors=True)
        (out / INDEX).unlink()
        raise


class NothingToTrainOn(UserError):
    pass


def fingerprint(utterances: Sequence[Spoken]) -> str:
    digest = hashlib.sha256()
    for label, recording in utterances:
        digest.update(ascii(sorted(label.items())).encode())
        with suppress(OSError), Path(recording.path).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(size // 2)  # an edit in place may keep the size
            digest.update(str(size).encode() + file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def write_splits(
    splits: Mapping[str, Sequence[Spoken]],
    out: Path,
    codec: Codec,
    progress: Progress = lambda *_: None,
) -> dict[str, int]:
    """Write each split's shards, and last the data config, which marks the folder complete."""
    name, total, done = name_of(codec), sum(map(len, splits.values())), 0
    counts = dict.fromkeys(splits, 0)
    for split, utterances in splits.items():
        (out / split).mkdir(parents=True, exist_ok=True)
        lines = []
        for number, start in enumerate(range(0, len(utterances), SHARD_SIZE)):
            tar = out / split / f"shard_{number:06d}.tar"
            own = utterances[start : start + SHARD_SIZE]
            if not tar.exists():
                kept: list[Utterance] = []
                for place, each in enumerate(own, start=done):
                    kept += filter(None, [_utterance(each, codec, name)])
                    progress(place, total)
                write_shard(kept, tar)
            labels, done = read_labels(tar.with_suffix(".jsonl")).values(), done + len(own)
            seconds = sum(label["audio_duration"] for label in labels)
            lines.append(f"{tar.name} {tar.stem}.jsonl {len(labels)} {seconds:.2f}\n")
            counts[split] += len(labels)
        files.write_text(out / split / LIST, "".join(lines))
    progress(total, total)
    if not counts["train"]:
        raise NothingToTrainOn("None of the recordings for training could be read.")
    config = {
        split: [{"manifest_path": [f"{split}/{LIST}"], "repeat": 1}]
        for split in splits
        if counts[split]
    }
    files.write_json(out / CONFIG, config)
    return counts


def _utterance(spoken: Spoken, codec: Codec, name: str) -> Utterance | None:
    try:
        wav = converted(*spoken.recording.read(0, None), codec.sample_rate, codec.channels)
        if not wav.numel():
            raise ValueError("it is empty")
    except UserError:
        raise
    except Exception as error:  # each decoder has kinds of its own
        reason = getattr(error, "strerror", None) or error
        logger.warning("Skipped %s: %s.", spoken.recording.path, reason)
        return None
    about = {"audio_duration": round(wav.shape[1] / codec.sample_rate, 3), "codec": name}
    return Utterance(spoken.label | about, encoded(codec, wav[None])[0].cpu().numpy())
