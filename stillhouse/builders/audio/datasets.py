"""The four splits of audio data."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any

from ...base import reading
from ...base.errors import UserError, unknown
from ...base.extras import need
from ...base.schema import Count, parse
from ...config.audio_schema import AudioDatasetConfig, AudioSourceConfig, AudioSplitConfig
from ...config.defaults import Node, as_dict, section, shipped
from ...config.schema import SPLITS
from ...data.audio.asterisk import DEBIAN_FOLDER, read_asterisk
from ...data.audio.described import Described, Kind
from ...data.audio.letters import letters
from ...data.audio.loader import AudioLoader
from ...data.audio.manifest import Recording, manifest_in, read_manifest
from ...data.audio.segments import Segments
from ...data.audio.tones import tones
from ...data.prepared import INDEX, is_prepared
from ...preparing.audio import FORMAT_VERSION

logger = logging.getLogger(__name__)

DEFAULT_SAMPLE_RATE = 16_000
LETTERS = {"train": 6000, "valid": 200}  # utterances


class DatasetType(Enum):
    AUDIO = "audio"
    MUSIC = "music"
    SOUND = "sound"


def get_audio_datasets(
    cfg: Node, dataset_type: DatasetType | str = DatasetType.AUDIO
) -> dict[str, AudioLoader]:
    """Build an audio loader for each split, or under `execute_only`, for that split alone.

    It reads `sample_rate`, `channels`, `seed`, `datasource`, `dataset`, `execute_only` and
    `optim.updates_per_epoch`.
    """
    data, kinds = as_dict(cfg), [kind.value for kind in DatasetType]
    if (kind := getattr(dataset_type, "value", dataset_type)) not in kinds:
        raise unknown("dataset type", kind, kinds)
    source = section(AudioSourceConfig, data.get("datasource") or {}, "datasource", "domain/audio")
    dataset = section(AudioDatasetConfig, data.get("dataset") or {}, "dataset", "domain/audio")
    if (only := data.get("execute_only")) not in (None, *SPLITS):
        raise unknown("execute_only", only, SPLITS)
    rate, channels = (
        parse(Count, data.get(key) or default, key)
        for key, default in (("sample_rate", DEFAULT_SAMPLE_RATE), ("channels", 1))
    )
    optim = shipped("config")["optim"] | (data.get("optim") or {})
    updates, seed = optim["updates_per_epoch"], data.get("seed", 0)
    notes: Any = None if kind == "audio" else kind
    splits = get_splits(source, dataset, only, updates, (rate, channels), seed, notes)
    for segments in splits.values():
        segments.check()
    return {
        name: AudioLoader(segments, own.batch_size, own.num_workers, own.return_info)
        for name, segments in splits.items()
        for own in [dataset.of(name)]
    }


def get_splits(
    source: AudioSourceConfig,
    dataset: AudioDatasetConfig,
    only: str | None,
    updates_per_epoch: int,
    form: tuple[int, int],
    seed: int,
    kind: Kind | None,
) -> dict[str, Segments]:
    """Build each split's segments, at the sample rate and channel count in `form`.

    With a `kind`, the splits are `Described`.
    """
    for key, value in zip(("sample_rate", "channels"), form, strict=True):
        if value > (most := getattr(source, f"max_{key}") or value):
            raise UserError(f"{key}={value} is more than the data's datasource.max_{key}={most}.")
    need("soundfile"), need("soxr")
    splits: dict[str, Segments] = {}
    for name, recordings in recordings_of(source, [only] if only else SPLITS).items():
        split = dataset.of(name)
        split = _as_an_epoch(split, updates_per_epoch) if name == "train" else split
        parts = (recordings, split, *form, seed, name)
        splits[name] = Described(*parts, kind) if kind else Segments(*parts)
    return splits


def _as_an_epoch(train: AudioSplitConfig, updates: int) -> AudioSplitConfig:
    """Size the training split to one epoch's segments, unless its config sets another size."""
    if not train.segment_duration or (train.num_samples and not train.permutation_on_files):
        return train
    return replace(train, num_samples=train.batch_size * updates)


def recordings_of(source: AudioSourceConfig, names: Sequence[str]) -> dict[str, list[Recording]]:
    given = [split for split in SPLITS if getattr(source, split) is not None]
    if source.kind == "audio":
        read = functools.cache(read_manifest)
        return {name: read(_manifest(source, name, given)) for name in names}
    if source.kind == "speech":
        raise UserError("dset=speech holds tokens, for solver=tts. Did you mean dset=audio?")
    if source.kind == "spoken":
        raise UserError("dset=spoken is for solver=tts, through a codec that is already trained.")
    refuse_unread(source, ("train",) if source.kind == "asterisk" else ())
    if source.kind == "letters":
        return {
            name: letters(name, LETTERS["train" if name == "train" else "valid"]) for name in names
        }
    if source.kind == "tones":
        return {name: tones(name) for name in names}
    parts = read_asterisk(Path(source.train or DEBIAN_FOLDER).expanduser())
    return {name: parts[name != "train"] for name in names}


def refuse_unread(source: AudioSourceConfig, read: Sequence[str]) -> None:
    for split in SPLITS:
        if getattr(source, split) is not None and split not in read:
            raise UserError(
                f"datasource.{split} is set, but this data ({source.kind}) reads no such folder."
                + " Did you mean dset=audio, or for solver=tts dset=speech?"
                * (source.kind != "speech")
            )


def _manifest(source: AudioSourceConfig, name: str, given: list[str]) -> Path:
    """Find a split's manifest.

    A split with no path takes that of the split before it, and of prepared data its own part.
    """
    if not (earlier := [split for split in given if SPLITS.index(split) <= SPLITS.index(name)]):
        raise UserError(f"dset=audio needs its files. Set datasource.{name}=PATH.")
    key, text = f"datasource.{earlier[-1]}", getattr(source, earlier[-1])
    if not (path := Path(text).expanduser()).exists():
        raise UserError(f"{key}={text} does not exist.")
    if is_prepared(path):
        reading.check_version(path / INDEX, reading.read_json(path / INDEX), FORMAT_VERSION)
    if own := manifest_in(path / name):
        return own
    if (manifest := path if path.is_file() else manifest_in(path)) is None:
        raise UserError(
            f"{key}={text} has no data.jsonl, nor {name}/data.jsonl. Make them with "
            "`stillhouse prepare audio SOURCE OUT`, and name OUT."
        )
    if earlier[-1] == "train" and name == "valid":
        logger.warning("datasource.valid is not set, so the scores are of the training data.")
    return manifest
