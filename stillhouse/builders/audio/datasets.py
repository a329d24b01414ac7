"""The four splits of audio data."""

import functools
import logging
from dataclasses import replace
from enum import Enum
from pathlib import Path

from ...base import files
from ...base.errors import UserError, unknown
from ...base.extras import need
from ...base.schema import Count, parse
from ...data.audio import sidecars
from ...data.audio.asterisk import DEBIAN_FOLDER, read_asterisk
from ...data.audio.loader import AudioLoader, Describe
from ...data.audio.manifest import Recording, manifest_in, read_manifest
from ...data.audio.segments import Segments
from ...data.audio.tones import tones
from ...data.prepared import INDEX, is_prepared
from ...pipelines.prepare_audio import FORMAT_VERSION
from ..defaults import Node, as_dict, section, shipped
from ..schema import SPLITS
from .schema import AudioDatasetConfig, AudioSourceConfig, AudioSplitConfig

logger = logging.getLogger(__name__)

DEFAULT_SAMPLE_RATE = 16_000


class DatasetType(Enum):
    AUDIO = "audio"
    MUSIC = "music"
    SOUND = "sound"


def get_audio_datasets(
    cfg: Node, dataset_type: DatasetType | str = DatasetType.AUDIO
) -> dict[str, AudioLoader]:
    """By split; under `execute_only`, that one alone.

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
    loaders = {}
    for name in [only] if only else SPLITS:
        split = dataset.of(name)
        split = as_an_epoch(split, optim["updates_per_epoch"]) if name == "train" else split
        segments = get_segments(source, split, name, rate, channels, data.get("seed", 0))
        describe = _describer(str(kind), split) if split.return_info else None
        loaders[name] = AudioLoader(segments, split.batch_size, split.num_workers, describe)
    return loaders


def as_an_epoch(train: AudioSplitConfig, updates: int) -> AudioSplitConfig:
    """Unless it says otherwise, the training split holds an epoch's segments."""
    if not train.segment_duration or (train.num_samples and not train.permutation_on_files):
        return train
    return replace(train, num_samples=train.batch_size * updates)


def get_segments(
    source: AudioSourceConfig,
    split: AudioSplitConfig,
    name: str,
    rate: int,
    channels: int,
    seed: int,
) -> Segments:
    for key, value in (("sample_rate", rate), ("channels", channels)):
        if value > (most := getattr(source, f"max_{key}") or value):
            raise UserError(f"{key}={value} is more than the data's datasource.max_{key}={most}.")
    need("soundfile"), need("soxr")
    return Segments(_recordings(source, name), split, rate, channels, seed, name)


def _describer(kind: str, split: AudioSplitConfig) -> Describe:
    folder = split.external_metadata_source
    return functools.partial(
        sidecars.described, kind, split.info_fields_required, Path(folder) if folder else None
    )


def _recordings(source: AudioSourceConfig, name: str) -> list[Recording]:
    given = [split for split in SPLITS if getattr(source, split) is not None]
    if source.kind == "audio":
        return read_manifest(_manifest(source, name, given))
    if spare := set(given) - ({"train"} if source.kind == "asterisk" else set()):
        raise UserError(
            f"datasource.{min(spare)} is set, but this data ({source.kind}) reads no such folder. "
            "Did you mean dset=audio?"
        )
    if source.kind == "tones":
        return tones(name)
    return read_asterisk(Path(source.train or DEBIAN_FOLDER).expanduser())[name != "train"]


def _manifest(source: AudioSourceConfig, name: str, given: list[str]) -> Path:
    """A split with no path takes that of the split before it, and of prepared data its own part."""
    if not (earlier := [split for split in given if SPLITS.index(split) <= SPLITS.index(name)]):
        raise UserError(f"dset=audio needs its files. Set datasource.{name}=PATH.")
    key, text = f"datasource.{earlier[-1]}", getattr(source, earlier[-1])
    if not (path := Path(text).expanduser()).exists():
        raise UserError(f"{key}={text} does not exist.")
    if is_prepared(path):
        files.check_version(path / INDEX, files.read_json(path / INDEX), FORMAT_VERSION)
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
