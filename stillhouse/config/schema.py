"""The types of the keys that every solver has. `config/config.yaml` explains them."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from ..base import files
from ..base.schema import Count, Decay, Natural, NonNegative, Positive
from ..optim import schedules

AUTO = "auto"  # a reference to a parent that is trained first, if it is missing
CODEC = "compression_model_checkpoint"
SPLITS = ("train", "valid", "evaluate", "generate")


class Rule(NamedTuple):
    """A rule for keys that another setting may leave without effect."""

    keys: str  # shell-style patterns, with spaces between them
    setting: str
    in_effect: bool | None = None  # None: whenever the setting's value is true


@dataclass(frozen=True)
class AdamConfig:
    betas: tuple[Decay, Decay]
    weight_decay: NonNegative
    eps: Positive


@dataclass(frozen=True)
class EMAConfig:
    use: bool
    decay: Decay
    unbias: bool
    start: Natural
    updates: Count
    device: str | None


@dataclass(frozen=True)
class OptimizerConfig:
    optimizer: Literal["adam", "adamw", "dadam", "muon"]
    lr: NonNegative
    adam: AdamConfig
    max_norm: NonNegative


@dataclass(frozen=True)
class OptimConfig(OptimizerConfig):
    epochs: Count | None
    updates_per_epoch: Count
    max_updates: Count | None
    accumulate: Count
    ema: EMAConfig

    def __post_init__(self) -> None:
        if self.epochs is None and self.max_updates is None:
            raise ValueError("Set optim.epochs or optim.max_updates: a run needs a length.")

    @property
    def total_updates(self) -> int:
        by_epochs = self.epochs * self.updates_per_epoch if self.epochs else math.inf
        return int(min(by_epochs, self.max_updates or math.inf))


@dataclass(frozen=True)
class ScheduleConfig:
    lr_scheduler: (
        Literal[
            "step", "exponential", "cosine", "polynomial_decay", "inverse_sqrt", "linear_warmup"
        ]
        | None
    )
    step: schedules.Step
    exponential: schedules.Exponential
    cosine: schedules.Cosine
    polynomial_decay: schedules.PolynomialDecay
    inverse_sqrt: schedules.InverseSqrt
    linear_warmup: schedules.LinearWarmup


@dataclass(frozen=True)
class GenerateConfig:
    every: Count | None


@dataclass(frozen=True)
class CacheConfig:
    use: bool
    path: str | None

    @property
    def root(self) -> Path:
        return Path(self.path).expanduser() if self.path else files.outputs_dir() / "cache"


@dataclass(frozen=True)
class CheckpointConfig:
    every: Count | None
    keep_last: Count | None
    keep_rendered: bool
    background: bool


@dataclass(frozen=True)
class LoggingConfig:
    every: Count
    log_tensorboard: bool
    log_wandb: bool


@dataclass(frozen=True)
class WandbConfig:
    project: str
    name: str | None
    group: str | None
    mode: Literal["online", "offline"] | None


@dataclass(frozen=True)
class FSDPConfig:
    use: bool
    shard_size: Count | None


@dataclass(frozen=True)
class OffloadConfig:
    frozen: bool
    optimizer: bool
    activations: bool


@dataclass(frozen=True)
class ParallelConfig:
    timeout_s: Positive
    sequence: Count


@dataclass(frozen=True)
class KernelsConfig:
    attention: Literal["default", "cudnn", "flash", "efficient"]
    sparse: Literal["default", "fastvideo"]


@dataclass(frozen=True)
class ProfilerConfig:
    enabled: bool
    wait: Natural
    updates: Count


@dataclass(frozen=True)
class LoraConfig:
    rank: Count | None
    alpha: Positive | None
    target_modules: tuple[str, ...] | None


@dataclass(frozen=True)
class RunConfig:
    """The keys that every run has. Each solver's schema extends it."""

    # The references that may be `auto`, each with the solver that then trains it.
    PARENTS: ClassVar[dict[str, str]] = {}
    # The keys that name a model. The first that is set shapes the run.
    OWN_DATA: ClassVar[str] = "`stillhouse prepare`"  # the way to train on a user's files
    REFERENCES: ClassVar[tuple[str, ...]] = ("resume_from", "continue_from")
    # Beside `dset` and `datasource.*`, the keys that an `auto` parent takes from this run.
    INHERITED: ClassVar[tuple[str, ...]] = ()
    DOMAIN: ClassVar[str]  # the file under config/domain with more of its keys
    DSET: ClassVar[str] = "digits"  # unless the command or a recipe names one
    MODEL: ClassVar[str | None] = None  # for a partial config that names none

    solver: str
    seed: Natural
    device: str
    num_threads: Count | None
    autocast: bool
    tf32: bool
    compile: bool
    activation_checkpointing: Literal[False, True, "selective"]
    device_noise: bool
    continue_from: str | None
    resume_from: str | None
    freeze: tuple[str, ...]
    execute_only: Literal["valid", "evaluate", "generate"] | None
    score_start: bool
    allow_changes: bool
    optim: OptimConfig
    schedule: ScheduleConfig
    generate: GenerateConfig
    checkpoint: CheckpointConfig
    logging: LoggingConfig
    wandb: WandbConfig
    fsdp: FSDPConfig
    offload: OffloadConfig
    parallel: ParallelConfig
    kernels: KernelsConfig
    profiler: ProfilerConfig

    @property
    def pretrained(self) -> str | None:
        """The released model whose size the `model` section gives, if any."""
        return None

    @property
    def is_fresh(self) -> bool:
        """Whether the run starts from no saved model of its own kind."""
        return not (self.continue_from or self.resume_from)

    @property
    def measures_with(self) -> tuple[str, ...]:
        """The references through which it measures the data, for its model's config.

        A run that resumes takes those models and the statistics from its own card.
        """
        return ()

    def brought(self) -> tuple[str, ...]:
        """The parent keys that need no `auto` run, because the starting model supplies them."""
        return () if self.is_fresh else ("student", "compression_model_checkpoint")

    def inherited_by(self, key: str) -> tuple[str, ...]:
        """The keys that the `auto` parent `key` takes from this run, beside those of the data."""
        return self.INHERITED

    def parent_recipe(self, key: str) -> str | None:
        """The recipe that trains the `auto` parent `key`. None is its solver's default."""
        return None

    @classmethod
    def data_kinds(cls) -> Collection[str]:
        """The values that `datasource.kind` may take."""
        return ()

    @classmethod
    def for_data(cls, data: Mapping[str, Any]) -> type["RunConfig"]:
        """The schema for a config that makes the choices in `data`."""
        return cls

    @classmethod
    def model_for(cls, data: Mapping[str, Any]) -> str | None:
        """The default choice of the `model` group, if the kind of data in `data` has its own."""
        return None

    @classmethod
    def section_types(cls, data: Mapping[str, Any]) -> dict[str, type]:
        """The types of the sections whose keys depend on a choice that `data` makes."""
        return {}

    def rules(self) -> Iterator[Rule]:
        """The keys that count only under some setting. An override that does not gets a warning."""
        yield Rule("optim.ema.*", "optim.ema.use")
        yield Rule("lora.*", "lora.rank")
        yield Rule("fsdp.*", "fsdp.use")
        yield Rule("offload.frozen", "solver", "teacher" in self.REFERENCES)
        yield Rule("offload.activations", "activation_checkpointing")
        yield Rule("profiler.*", "profiler.enabled")
        yield Rule("wandb.*", "logging.log_wandb")
        for name in vars(self.schedule).keys() - {"lr_scheduler"}:
            chosen = self.schedule.lr_scheduler == name
            yield Rule(f"schedule.{name}.*", "schedule.lr_scheduler", chosen)

    def scoring_keys(self) -> Iterator[str]:
        """The patterns of the keys that `stillhouse evaluate` may override."""
        stage = self.execute_only
        yield from (f"dataset.{stage}.*", "datasource.train", "datasource.valid")
        yield from ["datasource.evaluate"] * (stage == "evaluate")
        yield from ("seed", "execute_only", "allow_changes", "device")
        yield from ("num_threads", "autocast", "tf32", "kernels.*", "fsdp.*", "parallel.*")

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        """The keys that a model with this card decides, for a run that starts from it."""
        raise NotImplementedError
