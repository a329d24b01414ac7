"""The types of the keys that the audio solvers share. `config/domain/audio.yaml` explains them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ...base.schema import Count, Natural, parse, plain
from ...data.audio.segments import Sampling
from ...metrics.audio import ViSQOLConfig
from ..schema import SPLITS, RunConfig


@dataclass(frozen=True)
class AudioSourceConfig:
    kind: Literal["audio", "tones", "asterisk"]
    train: str | None
    valid: str | None
    evaluate: str | None
    generate: str | None
    max_sample_rate: Count | None
    max_channels: Count | None


@dataclass(frozen=True)
class AudioSplitConfig(Sampling):
    batch_size: Count
    num_workers: Natural
    return_info: bool
    info_fields_required: bool
    external_metadata_source: str | None


@dataclass(frozen=True)
class AudioDatasetConfig(AudioSplitConfig):
    replicate: bool
    train: dict[str, Any]
    valid: dict[str, Any]
    evaluate: dict[str, Any]
    generate: dict[str, Any]

    def __post_init__(self) -> None:
        for name in SPLITS:  # checked and converted, so that 1 and 1.0 have one signature
            own, checked = getattr(self, name), self.of(name)
            own.update({key: getattr(checked, key) for key in own})

    def of(self, split: str) -> AudioSplitConfig:
        common = {k: v for k, v in plain(self).items() if k not in (*SPLITS, "replicate")}
        return parse(AudioSplitConfig, common | getattr(self, split), f"dataset.{split}.")


@dataclass(frozen=True)
class MetricSwitches:
    stoi: bool
    visqol: bool
    wer: bool


@dataclass(frozen=True)
class EvaluateConfig:
    metrics: MetricSwitches


@dataclass(frozen=True)
class WERConfig:
    model: str


@dataclass(frozen=True)
class MetricsConfig:
    visqol: ViSQOLConfig
    wer: WERConfig


@dataclass(frozen=True)
class AudioRun(RunConfig):
    DOMAIN: ClassVar[str] = "audio"
    DSET: ClassVar[str] = "tones"
    INHERITED: ClassVar[tuple[str, ...]] = ("sample_rate", "channels")

    sample_rate: Count | None
    channels: Count | None
    datasource: AudioSourceConfig
    dataset: AudioDatasetConfig
    evaluate: EvaluateConfig
    metrics: MetricsConfig

    def __post_init__(self) -> None:
        if self.dataset.of("train").segment_duration is None:
            raise ValueError("Training needs segments of one length. Set dataset.segment_duration.")
