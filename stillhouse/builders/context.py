"""The build context that every solver's builder shares."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from torch import nn

from ..base.errors import UserError
from ..base.links import Link
from ..base.once import once
from ..cards.card import ModelCard, Parent
from ..cards.references import resolve_pinned
from ..cards.saved import SavedModel
from ..config.schema import AUTO, OptimizerConfig, RunConfig
from ..data.batch import Dataset
from ..engine.learner import Learner
from ..engine.sharding import Meshes
from ..engine.solver import Solver
from ..engine.stream import Stream
from ..engine.world import World
from .optim import check_offload, get_lr_scheduler, get_optimizer

C = TypeVar("C", bound=RunConfig)
M = TypeVar("M", bound=nn.Module)

STARTS = ("continue_from", "student")  # needed only until the first checkpoint

Pins = dict[str, Parent] | None  # the parents that a run began with


@dataclass(frozen=True)
class TrainingSetup:
    """A solver, with all that the engine needs beside it."""

    solver: Solver
    data: Stream
    card: ModelCard
    datasets: Mapping[str, Dataset]
    needs: Mapping[str, SavedModel | None]  # by the card's links, `base` and `codec`


def named_models(cfg: RunConfig, pins: Pins = None) -> dict[str, SavedModel]:
    """The models that the config names, by key, without the parents that are still `auto`."""
    found = {}
    for key in cfg.REFERENCES:
        reference = getattr(cfg, key)
        if reference is not None and not (reference == AUTO and key in cfg.PARENTS):
            try:
                found[key] = resolve_pinned(reference, pins.get(key) if pins else None)
            except UserError as error:
                raise UserError(f"{key}: {error}") from None
    return found


def fingerprint(datasets: Mapping[str, Dataset]) -> str | None:
    """A hash of the splits that train or score. None if not all of them are loaded."""
    if "train" not in datasets:
        return None
    parts = [once(datasets[name].fingerprint) for name in ("train", "valid", "evaluate")]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


class BuildContext(Generic[C]):
    """Holds one run's devices, and the models that its config names. Each domain extends it."""

    def __init__(self, cfg: C, world: World, name: str, pins: Pins = None) -> None:
        self.cfg, self.world, self.name = cfg, world, name
        self.learners: list[Learner[Any]] = []  # all that it has made
        if cfg.resume_from:  # which has taken those in
            starts: dict[str, Any] = {key: None for key in STARTS if key in cfg.REFERENCES}
            cfg = replace(cfg, **starts)
        self.named = self.models_of(cfg, pins)

    def models_of(self, cfg: C, pins: Pins) -> dict[str, SavedModel]:
        return named_models(cfg, pins)

    @staticmethod
    def data_of(cfg: C) -> Mapping[str, Dataset]:
        """A run's data by split, read without its models, for a fingerprint."""
        raise NotImplementedError

    @staticmethod
    def downloads(cfg: C, named: Collection[SavedModel]) -> Iterator[str | Link]:
        """The models that a run needs beside those it names. The data need not be present."""
        raise NotImplementedError

    def learner(self, module: M, optim: OptimizerConfig, total_updates: int) -> Learner[M]:
        cfg, optimizer = self.cfg, get_optimizer(module, optim)
        schedule = get_lr_scheduler(optimizer, cfg.schedule, total_updates)
        if cfg.offload.optimizer:
            check_offload(optimizer)
        settings = optim.max_norm, cfg.autocast, cfg.offload.optimizer
        self.learners.append(Learner(module, optimizer, self.world, schedule, None, *settings))
        return self.learners[-1]

    def mesh(self) -> Meshes | None:
        return Meshes.of(self.world, self.cfg.fsdp.shard_size) if self.cfg.fsdp.use else None

    def lineage(self) -> dict[str, Parent]:
        parents: dict[str, Parent] = {}
        for key, saved in self.named.items():
            if key == "resume_from":  # the same run, in effect
                parents |= saved.card.parents
            else:
                parents[key] = saved.pin()
                parents |= {f"{key}.{k}": parent for k, parent in saved.card.parents.items()}
        return parents
