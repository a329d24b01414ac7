"""The registry of the kinds of data that denoisers train on: the values of `datasource.kind`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..base.links import Link
from ..base.registry import Registry
from ..cards.saved import SavedModel
from ..data.batch import Dataset

Datasets = dict[str, Dataset]  # by split


@dataclass(frozen=True)
class DatasourceConfig:
    """The keys of the config's `datasource` section that every kind has. A kind may extend it."""

    kind: str
    train: str | None
    valid: str | None
    evaluate: str | None
    generate: str | None


@dataclass(frozen=True)
class DataKind:
    # From a run's config, and any model that it starts from, to the four splits.
    splits: Callable[[Any, SavedModel | None], Datasets]
    Config: type[DatasourceConfig] = DatasourceConfig
    keys: tuple[str, ...] = ()  # the keys that it reads, of those that other kinds leave unused
    synthetic: bool = False  # its samples are noise in a model's shape, and not worth showing
    brings_noise: bool = False  # each example comes with its noise and its noise level
    # For `score.features=pixels`, if it has its own. That of sounds takes their sample rate.
    pixel_scorer: Callable[..., Any] | None = None
    holds_out_clips: bool = False  # and scores them, as `score.held_out` describes
    in_one_sheet: bool = False  # its clips are so small that one preview holds them all
    # From the config, and whether the model is fresh, to the models that its examples need.
    downloads: Callable[[Any, bool], Iterable[str | Link]] = lambda cfg, fresh: ()
    sounds: bool = False  # it holds waveforms, which a codec or a pipeline's VAE encodes
    model: str | None = None  # the choice of the `model` group that it takes by default


DATA_KINDS: Registry[DataKind] = Registry("datasource.kind", "builders/*datasets.py")
