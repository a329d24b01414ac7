"""The types of the keys for images and videos. `config/domain/denoiser.yaml` explains them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..base.errors import unknown
from ..base.schema import Count, Decay, Natural, Positive
from .schema import GenerateConfig, LoraConfig, RunConfig


@dataclass(frozen=True)
class DatasourceConfig:
    kind: Literal[
        "digits",
        "fashion_mnist",
        "images",
        "dummy",
        "latents",
        "parquet",
        "moving_digits",
        "videos",
    ]
    train: str | None
    valid: str | None
    evaluate: str | None
    generate: str | None


@dataclass(frozen=True)
class TrainSplitConfig:
    num_samples: Count | None


@dataclass(frozen=True)
class SplitConfig:
    num_samples: Count | None
    batch_size: Count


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
    allow_missing_text: bool
    timestep_scale: Positive | None
    train: TrainSplitConfig
    valid: SplitConfig
    evaluate: SplitConfig
    generate: SplitConfig


@dataclass(frozen=True)
class ModelConfig:
    family: Literal["dit", "wan"]
    patch: Count | None
    width: Count
    depth: Count
    heads: Count
    ffn: Count | None
    text_length: Count | None
    text_encoder: str
    pretrained: str | None


@dataclass(frozen=True)
class RolesLoraConfig(LoraConfig):
    roles: tuple[str, ...] | None


@dataclass(frozen=True)
class VSAConfig:
    sparsity: Decay | None
    ramp_by: Positive | None
    ramp_every: Count


@dataclass(frozen=True)
class ScoreConfig:
    features: Literal["pixels", "dinov2"] | None
    model: str


@dataclass(frozen=True)
class PromptsConfig(GenerateConfig):
    prompts: tuple[str | int, ...] | None
    prompts_file: str | None
    frames: Count | None


@dataclass(frozen=True)
class DenoiserRun(RunConfig):
    DOMAIN: ClassVar[str] = "denoiser"
    INHERITED: ClassVar[tuple[str, ...]] = (
        *("model", "model.*"),
        # Without these, a parent could not read the same data.
        *("dataset.latent_size", "dataset.timestep_scale", "dataset.allow_missing_text"),
        *("dataset.height", "dataset.width", "dataset.latent_frames"),
    )
    ROLES: ClassVar[tuple[str, ...]] = ("model",)  # that train
    CAUSAL: ClassVar[bool] = False  # its product is

    negative_prompt: str | None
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

    @property
    def pretrained(self) -> str | None:
        return self.model.pretrained

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        return {f"model.{key}": value for key, value in _model_keys(family, config).items()}


def _model_keys(family: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """What the `model` section would say of a saved model."""
    if family != "wan":
        return {"family": family, **config}
    network = config["network"].get
    return {
        "family": family,
        "patch": network("patch_size", [2])[-1],
        "width": network("num_attention_heads", 40) * network("attention_head_dim", 128),
        "depth": network("num_layers", 40),
        "heads": network("num_attention_heads", 40),
        "ffn": network("ffn_dim", 13824),
        "text_length": config.get("text_length", 512),
    }
