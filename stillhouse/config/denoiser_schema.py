"""The types of the keys that denoisers' solvers share. `domain/denoiser.yaml` explains them."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import Field

from ..base.errors import unknown
from ..base.schema import Count, Decay, Natural, Positive
from ..models.family import FAMILIES, ModelConfig, config_type
from .data_kinds import DATA_KINDS, DataKind, DatasourceConfig
from .schema import AUTO, CODEC, CacheConfig, GenerateConfig, LoraConfig, Rule, RunConfig

# Only some kinds of data read these. An `auto` parent needs them to read the same data.
_READING_KEYS = (
    *("dataset.latent_size", "dataset.timestep_scale", "dataset.allow_missing_text"),
    *("dataset.height", "dataset.width", "dataset.latent_frames", "dataset.segment_duration"),
)


@dataclass(frozen=True)
class TrainSplitConfig:
    num_samples: Count | None


@dataclass(frozen=True)
class SplitConfig:
    num_samples: Count | None
    batch_size: Count
    segment_duration: Positive | None


@dataclass(frozen=True)
class DatasetConfig:
    batch_size: Count
    num_workers: Natural
    replicate: bool
    shuffle: bool
    fixed_noise: bool
    latent_size: tuple[Count, Count] | None
    height: Count | None
    width: Count | None
    latent_frames: Count | None
    segment_duration: Positive | None
    allow_missing_text: bool
    timestep_scale: Positive | None
    train: TrainSplitConfig
    valid: SplitConfig
    evaluate: SplitConfig
    generate: SplitConfig


@dataclass(frozen=True)
class RolesLoraConfig(LoraConfig):
    init: str | None
    roles: tuple[str, ...] | None


@dataclass(frozen=True)
class VSAConfig:
    sparsity: Decay | None
    ramp_by: Positive | None
    ramp_every: Count


@dataclass(frozen=True)
class ScoreConfig:
    features: Literal["pixels", "dinov2", "motion"] | None
    model: str
    # The repr names a cache of the teacher's features, which these three leave as they are.
    held_out: bool = field(repr=False)
    max_clips: Annotated[int, Field(ge=2)] | None = field(repr=False)
    long_rollout: Annotated[int, Field(ge=2)] | None = field(repr=False)


@dataclass(frozen=True)
class PromptsConfig(GenerateConfig):
    prompts: tuple[str | int, ...] | None
    prompts_file: str | None
    frames: Count | None


@dataclass(frozen=True)
class DenoiserRun(RunConfig):
    """The config of a run that trains a denoiser. A solver's own schema extends it."""

    DOMAIN: ClassVar[str] = "denoiser"
    MODEL: ClassVar[str] = "dit/tiny"
    INHERITED: ClassVar[tuple[str, ...]] = (
        *("model", "model.*", "score.held_out", "first_frame", CODEC, "cache.*"),
        *_READING_KEYS,
    )
    ROLES: ClassVar[tuple[str, ...]] = ("model",)  # that train
    CAUSAL: ClassVar[bool] = False  # the trained model is

    negative_prompt: str | None
    fix_prompts: bool
    first_frame: bool | None
    text_encoder_dtype: Literal["bfloat16"] | None
    compression_model_checkpoint: str
    cache: CacheConfig
    model: ModelConfig
    lora: RolesLoraConfig
    vsa: VSAConfig
    score: ScoreConfig
    datasource: DatasourceConfig
    dataset: DatasetConfig
    generate: PromptsConfig

    def __post_init__(self) -> None:
        for role in set(self.lora.roles or ()) - set(self.ROLES):
            raise unknown("role in lora.roles", role, self.ROLES)
        if self.lora.init and self.ROLES[0] not in (self.lora.roles or self.ROLES):
            raise ValueError(f"lora.init is for the {self.ROLES[0]}, which lora.roles leaves out.")

    @property
    def pretrained(self) -> str | None:
        return self.model.pretrained

    @property
    def data_kind(self) -> DataKind:
        return DATA_KINDS[self.datasource.kind]

    def stays_causal(self, key: str = "continue_from") -> bool:
        """Whether the model that the reference `key` names has causal attention in this run."""
        return self.CAUSAL and key not in ("teacher", "critic")

    @property
    def scores_clips(self) -> bool:
        """Whether the run scores its own clips unasked: in training, or once it is trained."""
        wanted = self.score.held_out or self.execute_only in ("valid", "evaluate")
        return self.data_kind.holds_out_clips and wanted

    @property
    def score_features(self) -> str | None:
        return self.score.features or ("motion" if self.scores_clips else None)

    @property
    def measures_with(self) -> tuple[str, ...]:
        return (CODEC,) if self.data_kind.sounds else ()

    def brought(self) -> tuple[str, ...]:
        taught = any(getattr(self, key, None) for key in ("teacher", "student", "critic"))
        return (*super().brought(), *[CODEC] * taught)

    def inherited_by(self, key: str) -> tuple[str, ...]:
        return () if key == CODEC else self.INHERITED

    @classmethod
    def data_kinds(cls) -> Collection[str]:
        return DATA_KINDS

    @classmethod
    def for_data(cls, data: Mapping[str, Any]) -> type[RunConfig]:
        kind = _kind_in(data)
        return _with_a_codec(cast(Any, cls)) if kind and kind.sounds else cls

    @classmethod
    def model_for(cls, data: Mapping[str, Any]) -> str | None:
        return kind.model if (kind := _kind_in(data)) else None

    @classmethod
    def section_types(cls, data: Mapping[str, Any]) -> dict[str, type]:
        types = {}
        if isinstance(model := data.get("model"), Mapping) and "family" in model:
            types["model"] = config_type(model["family"], "denoiser")
        if isinstance(source := data.get("datasource"), Mapping):
            types["datasource"] = DATA_KINDS.find(source.get("kind")).Config
        return types

    def rules(self) -> Iterator[Rule]:
        adapts = bool(self.lora.init)  # whatever lora.rank is
        yield from (r for r in super().rules() if not (adapts and r.setting == "lora.rank"))
        yield Rule("vsa.ramp_every", "vsa.ramp_by")
        yield Rule("vsa.*", "vsa.sparsity")
        yield Rule("score.model", "score.features", self.score.features == "dinov2")
        yield Rule("score.held_out", "datasource.kind", self.data_kind.holds_out_clips)
        yield Rule("score.max_clips", "score.features", self.score_features == "motion")
        yield Rule("score.long_rollout", "solver", self.stays_causal())
        for key in (*_READING_KEYS, "model.text_encoder"):
            yield Rule(key, "datasource.kind", key in self.data_kind.keys)
        sound_keys = f"{CODEC} cache.* dataset.*.segment_duration"
        yield Rule(sound_keys, "datasource.kind", self.data_kind.sounds)
        yield Rule("cache.path", "cache.use")
        for key in FAMILIES[self.model.family].unused_keys:
            yield Rule(f"model.{key}", "model.family", False)

    def scoring_keys(self) -> Iterator[str]:
        yield from ("score.features", "score.model", "score.max_clips", "text_encoder_dtype")
        yield from ("fix_prompts", *["score.long_rollout"] * self.stays_causal())
        yield from super().scoring_keys()

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        keys = {"family": family} | FAMILIES[family].model_keys(config)
        return {f"model.{key}": value for key, value in keys.items()}


def _kind_in(data: Mapping[str, Any]) -> DataKind | None:
    name = source.get("kind") if isinstance(source := data.get("datasource"), Mapping) else None
    return DATA_KINDS[name] if isinstance(name, str) and name in DATA_KINDS else None


@functools.cache
def _with_a_codec(schema: Any) -> type[RunConfig]:
    """Extend a schema so that its codec is a reference, and trains as an `auto` parent."""
    references, parents = (*schema.REFERENCES, CODEC), schema.PARENTS | {CODEC: "compression"}
    return type(schema.__name__, (schema,), {"REFERENCES": references, "PARENTS": parents})


@dataclass(frozen=True)
class CompareConfig:
    against: Literal["data", "teacher"]
    teacher_steps: Count | None


@dataclass(frozen=True)
class TaughtRun(DenoiserRun):
    PARENTS: ClassVar[dict[str, str]] = {"teacher": "flow"}
    REFERENCES: ClassVar[tuple[str, ...]] = (*DenoiserRun.REFERENCES, "student", "teacher")
    ROLES: ClassVar[tuple[str, ...]] = ("student",)

    teacher: str
    student: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.student not in (None, AUTO) and self.continue_from:
            raise ValueError("student and continue_from both name the student's start. Keep one.")
        if self.dataset.fixed_noise:
            raise ValueError("dataset.fixed_noise applies to solver=flow alone.")

    def scoring_keys(self) -> Iterator[str]:
        yield "teacher"
        yield from super().scoring_keys()


@dataclass(frozen=True)
class DistillationRun(TaughtRun):
    """The config of a run that trains a student, and compares it with its teacher."""

    DOMAIN: ClassVar[str] = "distillation"

    compare: CompareConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.compare.against == "teacher" and self.score.features is None:
            raise ValueError(
                "compare.against=teacher needs scores. Set score.features=dinov2, or for videos "
                "score.features=motion."
            )

    def scoring_keys(self) -> Iterator[str]:
        yield from ("compare.*", "negative_prompt", "offload.frozen")
        yield from super().scoring_keys()
