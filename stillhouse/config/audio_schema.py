"""The types of the keys that the audio solvers share. `config/domain/audio.yaml` explains them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..base.schema import Count, Natural, parse, plain
from ..data.audio.described import Describing, Kind
from ..data.audio.spoken import Voice
from ..metrics.audio import ViSQOLConfig
from .schema import CODEC, SPLITS, GenerateConfig, Rule, RunConfig


@dataclass(frozen=True)
class AudioSourceConfig:
    kind: Literal["audio", "tones", "asterisk", "letters", "spoken", "speech"]
    train: str | None
    valid: str | None
    evaluate: str | None
    generate: str | None
    max_sample_rate: Count | None
    max_channels: Count | None
    voices: tuple[Voice, ...]

    def __post_init__(self) -> None:
        if not self.voices or len(set(self.voices)) < len(self.voices):
            raise ValueError("datasource.voices needs at least one voice, and each only once.")


@dataclass(frozen=True)
class AudioSplitConfig(Describing):
    batch_size: Count
    num_workers: Natural
    return_info: bool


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
    fad: bool
    kld: bool
    text_consistency: bool
    chroma_cosine: bool


@dataclass(frozen=True)
class EvaluateConfig:
    metrics: MetricSwitches


@dataclass(frozen=True)
class PretrainedConfig:
    model: str


@dataclass(frozen=True)
class NoConfig:
    pass


@dataclass(frozen=True)
class MetricsConfig:
    visqol: ViSQOLConfig
    wer: PretrainedConfig
    fad: PretrainedConfig
    kld: PretrainedConfig
    text_consistency: PretrainedConfig
    chroma_cosine: NoConfig


@dataclass(frozen=True)
class SamplesConfig(GenerateConfig):
    prompts: tuple[str, ...] | None


@dataclass(frozen=True)
class AudioRun(RunConfig):
    DOMAIN: ClassVar[str] = "audio"
    DSET: ClassVar[str] = "tones"
    INHERITED: ClassVar[tuple[str, ...]] = ("sample_rate", "channels")
    KIND: ClassVar[Kind | None] = None  # of the descriptions that its data is read with
    OWN_DATA: ClassVar[str] = "dset=audio, after `stillhouse prepare audio`"
    LARGE: ClassVar[bool] = False  # its model can be sharded, and adapted by LoRA
    INTERLEAVES: ClassVar[bool] = False  # with channels=2, it can use a mono codec on each
    METRICS: ClassVar[tuple[str, ...]] = ("stoi", "visqol", "wer", "fad")  # that can score it

    sample_rate: Count | None
    channels: Count | None
    datasource: AudioSourceConfig
    dataset: AudioDatasetConfig
    evaluate: EvaluateConfig
    metrics: MetricsConfig

    def __post_init__(self) -> None:
        if self.dataset.of("train").segment_duration is None:
            raise ValueError("Training needs segments of one length. Set dataset.segment_duration.")

    @classmethod
    def data_kinds(cls) -> Collection[str]:
        return "audio", "tones", "asterisk", "letters"

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("datasource.voices", "datasource.kind", self.datasource.kind == "spoken")
        yield Rule("dataset*.return_info", "solver", False)
        yield Rule(
            "dataset*.info_* dataset*.external_* dataset*.word_dropout", "solver", bool(self.KIND)
        )
        yield Rule("dataset*.merge_text_p dataset*.drop_*_p", "solver", self.KIND == "music")
        yield Rule("dataset*.aug_p dataset*.mix_*", "solver", self.KIND == "sound")
        yield Rule("dataset.[veg]*.num_workers", "solver", False)
        yield Rule("dataset.train.drop_*_p", "dataset.train.merge_text_p")
        yield Rule("dataset.train.mix_*", "dataset.train.aug_p")
        yield Rule("dataset.train.num_samples", "dataset.train.shuffle", self.counts_samples)
        if not self.LARGE:  # it is held whole, and scored one clip at a time
            yield Rule("fsdp.* dataset.[veg]*.batch_size", "solver", False)
        for name, wanted in vars(self.evaluate.metrics).items():
            yield Rule(f"*metrics.{name}*", "solver", name in self.METRICS)
            if not wanted:
                yield Rule(f"metrics.{name}*", f"evaluate.metrics.{name}")

    def scoring_keys(self) -> Iterator[str]:
        yield from ("evaluate.metrics.*", "metrics.*") if self.execute_only == "evaluate" else ()
        yield from super().scoring_keys()

    @property
    def counts_samples(self) -> bool:
        """Whether `dataset.train.num_samples` sets the size of the training data."""
        return not self.dataset.train.get("shuffle")

    def downloads(self) -> list[str]:
        """The models that the config names outside its references, such as a metric's."""
        wanted = (n for n in self.METRICS if n in ("wer", "fad", "kld", "text_consistency"))
        return [getattr(self.metrics, n).model for n in wanted if getattr(self.evaluate.metrics, n)]


@dataclass(frozen=True)
class CodedRun(AudioRun):
    """The config of a run whose model works on a frozen codec's codes."""

    PARENTS: ClassVar[dict[str, str]] = {CODEC: "compression"}
    REFERENCES: ClassVar[tuple[str, ...]] = (*AudioRun.REFERENCES, CODEC)

    compression_model_checkpoint: str
    n_q: Count | None
