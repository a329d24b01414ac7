"""The parts that every solver's builder draws on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from torch import nn

from ..base.schema import plain
from ..engine.learner import Learner
from ..engine.solver import Solver
from ..engine.stream import Stream
from ..engine.transforms import sharding_mesh
from ..engine.world import World
from ..models.base import Denoiser
from ..pipelines.cards import ModelCard
from ..sampling.samplers import Sampler
from .datasets import Datasets, get_datasets, get_judge
from .models import Origin, fresh_origin, get_model, saved_origin
from .optim import get_ema, get_lr_scheduler, get_optimizer
from .schema import OptimizerConfig, RunConfig

M = TypeVar("M", bound=nn.Module)

AUTO = "auto"


@dataclass(frozen=True)
class Assembly:
    """A solver, with all that the engine needs beside it."""

    solver: Solver
    data: Stream
    card: ModelCard
    datasets: Datasets


class Workshop:
    """Holds one run's data and devices, and remembers the models that were drawn on."""

    def __init__(self, cfg: RunConfig, world: World, name: str) -> None:
        self.cfg, self.world, self.name = cfg, world, name
        self.datasets = get_datasets(cfg)
        self.judge = get_judge(cfg, self.datasets)
        self.mesh = sharding_mesh(world, cfg.fsdp.shard_size) if cfg.fsdp.use else None
        self._parents: dict[str, Origin] = {}

    def origin(self, key: str, otherwise: Origin | None = None) -> Origin:
        """What the config's reference `key` names; if nothing, `otherwise` or a fresh model.

        A parent that is still `auto` stands in as a fresh model, so that a run can be checked in
        full before the parent is trained.
        """
        reference, data = getattr(self.cfg, key), self.datasets["train"]
        if reference is None or (reference == AUTO and key in self.cfg.PARENTS):
            return otherwise or fresh_origin(self.cfg.model, data)
        self._parents[key] = saved_origin(key, reference, data)
        return self._parents[key]

    def start(self, otherwise: Origin | None = None) -> Origin:
        """Where the product begins."""
        if self.cfg.resume_from:  # the engine restores its weights, with the rest of its state
            origin = saved_origin("resume_from", self.cfg.resume_from, self.datasets["train"])
            return replace(origin, saved=None)
        return self.origin("continue_from", otherwise)

    def model(self, origin: Origin, trained: bool = True, freeze: Sequence[str] = ()) -> Denoiser:
        return get_model(origin, self.cfg, self.world, self.mesh, trained, freeze)

    def product(self, origin: Origin, total_updates: int) -> Learner[Denoiser]:
        """The learner whose weights the run is for. `optim` and `freeze` describe it."""
        model = self.model(origin, freeze=self.cfg.freeze)
        learner = self.learner(model, self.cfg.optim, total_updates)
        learner.ema = get_ema({"model": model}, self.cfg.optim.ema)
        return learner

    def learner(self, module: M, optim: OptimizerConfig, total_updates: int) -> Learner[M]:
        optimizer = get_optimizer(module, optim)
        schedule = get_lr_scheduler(optimizer, self.cfg.schedule, total_updates)
        return Learner(
            module, optimizer, self.world, schedule, None, optim.max_norm, self.cfg.autocast
        )

    def assemble(self, solver: Solver, product: Origin, sampler: Sampler) -> Assembly:
        cfg, train = self.cfg, self.datasets["train"]
        data = Stream(
            train,
            cfg.dataset.batch_size,
            cfg.seed,
            self.world,
            cfg.optim.accumulate,
            cfg.dataset.num_workers,
            cfg.dataset.replicate,
        )
        saved = {key: origin.saved for key, origin in self._parents.items() if origin.saved}
        card = ModelCard(
            name=self.name,
            solver=cfg.solver,
            model_family=product.family,
            model_config=product.config,
            classes=train.classes,
            sampler=plain(sampler),
            parents=self.world.on_main(lambda: {key: each.pin() for key, each in saved.items()}),
        )
        return Assembly(solver, data, card, self.datasets)
