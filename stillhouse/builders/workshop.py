"""The parts that every solver's builder draws on."""

import functools
import logging
from dataclasses import astuple, dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..base.errors import UserError
from ..base.schema import plain
from ..data.batch import Examples, View
from ..engine.learner import Learner
from ..engine.solver import Solver
from ..engine.stream import Stream
from ..engine.transforms import sharding_mesh
from ..engine.world import World
from ..models import ADAPTED
from ..models.base import Denoiser
from ..models.sparse import ramped
from ..pipelines.cards import ModelCard, Parent
from ..pipelines.references import resolve_pinned
from ..pipelines.saved import SavedModel
from ..sampling.samplers import FlowSampler, Sampler
from .datasets import Datasets, get_datasets
from .fit import Fit
from .judge import get_judge
from .models import Factory, Origin
from .optim import get_ema, get_lr_scheduler, get_optimizer
from .schema import OptimizerConfig, RunConfig

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)

AUTO = "auto"
STARTS = ("continue_from", "student")  # needed only until the first checkpoint

Pins = dict[str, Parent] | None  # the parents that a run began with


@dataclass(frozen=True)
class Assembly:
    """A solver, with all that the engine needs beside it."""

    solver: Solver
    data: Stream
    card: ModelCard
    datasets: Datasets
    base: SavedModel | None  # beneath the product's adapters


def named_models(cfg: RunConfig, pins: Pins = None) -> dict[str, SavedModel]:
    """By the config's key, without the parents that are still `auto`."""
    found = {}
    for key in cfg.REFERENCES:
        reference = getattr(cfg, key)
        if reference is not None and not (reference == AUTO and key in cfg.PARENTS):
            try:
                found[key] = resolve_pinned(reference, pins.get(key) if pins else None)
            except UserError as error:
                raise UserError(f"{key}: {error}") from None
    return found


class Workshop:
    """Holds one run's data and devices, and the models that its config names."""

    def __init__(self, cfg: RunConfig, world: World, name: str, pins: Pins = None) -> None:
        self.cfg, self.world, self.name = cfg, world, name
        if cfg.resume_from:  # which has taken those in
            starts: dict[str, Any] = {key: None for key in STARTS if key in cfg.REFERENCES}
            cfg = replace(cfg, **starts)
        self.named = named_models(cfg, pins)
        lead = next(iter(self.named.values()), None)
        self.datasets = get_datasets(cfg, lead)
        self.fit = Fit(self.datasets["train"], cfg, lead, world.device)
        self._origins = {key: self.fit.saved(key, saved) for key, saved in self.named.items()}
        self.judge = get_judge(cfg, self.datasets, self.fit)
        mesh = sharding_mesh(world, cfg.fsdp.shard_size) if cfg.fsdp.use else None
        self.factory = Factory(cfg, world.device, mesh)
        self._embedded = functools.cache(self._embed)

    def origin(self, key: str, otherwise: Origin | None = None) -> Origin:
        """What the config's reference `key` names; if nothing, `otherwise` or a fresh model.

        A parent that is still `auto` stands in as a fresh model, so that a run can be checked in
        full before the parent is trained.
        """
        if origin := self._origins.get(key, otherwise):
            return origin
        return replace(self.fit.fresh(), stand_in=getattr(self.cfg, key) == AUTO)

    def start(self, otherwise: Origin | None = None) -> Origin:
        """Where the product begins."""
        if origin := self._origins.get("resume_from"):  # the engine restores all that trains
            assert origin.saved
            origin = replace(origin, saved=origin.saved.base, restored=True)
        else:
            origin = self.origin("continue_from", otherwise)
        if self.cfg.vsa.sparsity is None:
            return origin
        if origin.family != "wan":
            raise UserError("vsa.sparsity applies to Wan models alone.")
        return replace(origin, config=origin.config | {"sparsity": self.cfg.vsa.sparsity})

    def require_samples(self, what: str) -> None:
        if not self.datasets["train"].has_samples:
            raise UserError(f"{what} needs videos, and this data has only prompts.")

    def frozen(self, origin: Origin, factory: Factory | None = None) -> Denoiser:
        return self._with_null((factory or self.factory).denoiser(None, origin), origin)

    def product(self, role: str, origin: Origin, total_updates: int) -> Learner[Denoiser]:
        """The learner whose weights the run is for. `optim` and `freeze` describe it."""
        model = self._with_null(self.factory.denoiser(role, origin, self.cfg.freeze), origin)
        learner = self.learner(model, self.cfg.optim, total_updates)
        learner.ema = get_ema({"model": model}, self.cfg.optim.ema)
        target, by, every = astuple(self.cfg.vsa)
        if target and by:
            if (reached := ramped(target, by, every, total_updates - 1)) < target:
                logger.warning(
                    "In its %d updates, the ramp only reaches sparsity %.2f, and the model will be "
                    "saved at %g. Raise vsa.ramp_by, or lower vsa.ramp_every.",
                    *(total_updates, reached, target),
                )
            model.ramp = lambda: ramped(target, by, every, learner.updates)
        return learner

    def learner(self, module: M, optim: OptimizerConfig, total_updates: int) -> Learner[M]:
        optimizer = get_optimizer(module, optim)
        schedule = get_lr_scheduler(optimizer, self.cfg.schedule, total_updates)
        return Learner(
            module, optimizer, self.world, schedule, None, optim.max_norm, self.cfg.autocast
        )

    def guidance(self, key: str, given: float | None, *roles: str) -> float:
        """The value of the config's `key`. Null means that of the first of `roles` with a card."""
        if given is None:
            cards = (self.named[role].card for role in roles if role in self.named)
            return next((getattr(card.build_sampler(), "guidance", 1.0) for card in cards), 1.0)
        if given != 1 and self.fit.space.takes == "nothing":
            raise UserError(f"{key}={given} needs a condition, and this model takes none.")
        return given

    @functools.cached_property
    def negative_prompt(self) -> str | None:
        """The config's, the data's, or that of the model that is guided. None is the empty one."""
        guided = [self.named["teacher"]] if "teacher" in self.named else self.named.values()
        train, cards = self.datasets["train"], (saved.card for saved in guided)
        given = (
            self.cfg.negative_prompt,
            train.negative_prompt,
            *(c.negative_prompt for c in cards),
        )
        prompt = next((text for text in given if text is not None), None) or None
        if prompt and not (self.fit.space.takes == "text" and self.fit.space.encoders):
            raise UserError("negative_prompt is set, but this model has no way to read a prompt.")
        return prompt

    def _with_null(self, model: Denoiser, origin: Origin) -> Denoiser:
        if origin.family in ADAPTED:
            model.null = lambda: self._embedded(None)
        if self.negative_prompt:
            model.negative = lambda: self._embedded(self.negative_prompt)
        return model

    def _embed(self, prompt: str | None) -> Tensor:
        """Called when first needed, since it may take loading a text encoder."""
        train, encoders = self.datasets["train"], self.fit.space.encoders
        text = train.embedded(prompt)
        if text is None and encoders:
            text = encoders.embed_one(prompt or encoders.empty_prompt)
            if train.text_width:
                encoders.unload_text_encoder()
        text = torch.zeros(1, train.text_width) if text is None else text
        return text.to(self.world.device, torch.float32)

    def assemble(
        self, solver: Solver, product: Origin, sampler: Sampler, train: Examples | None = None
    ) -> Assembly:
        """`train` takes the place of the training split."""
        role, learner = next(iter(solver.learners.items()))
        lora, encoders = self.factory.lora(role, learner.module), self.fit.space.encoders
        base = product.saved if lora else None
        card = ModelCard(
            name=self.name,
            solver=self.cfg.solver,
            model_family=product.family,
            model_config=product.config,
            classes=self.datasets["train"].classes if self.fit.space.takes == "classes" else (),
            sampler=plain(sampler),
            negative_prompt=self.negative_prompt if isinstance(sampler, FlowSampler) else None,
            fps=self.fit.fps,
            encoders=encoders.link if encoders else None,
            lora=lora if base else None,
            base=self.world.on_main(lambda: base.link() if base else None),
            parents=self.world.on_main(self._lineage),
        )
        return Assembly(
            solver, self._stream(train or self.datasets["train"]), card, self.datasets, base
        )

    def _stream(self, train: Examples) -> Stream:
        cfg = self.cfg
        if cfg.dataset.fixed_noise:
            if self.fit.shape != train.shape or cfg.datasource.kind == "parquet":
                raise UserError("dataset.fixed_noise needs clean data in the model's own space.")
            train = View(train, torch.arange(len(train)), fixed_noise=True)
        return Stream(
            train,
            cfg.dataset.batch_size,
            cfg.seed,
            self.world,
            cfg.optim.accumulate,
            cfg.dataset.num_workers,
            cfg.dataset.replicate,
            cfg.dataset.shuffle,
            functools.partial(self.fit.space.inputs, train),
        )

    def _lineage(self) -> dict[str, Parent]:
        parents: dict[str, Parent] = {}
        for key, saved in self.named.items():
            if key == "resume_from":  # the same run, in effect
                parents |= saved.card.parents
            else:
                parents[key] = saved.pin()
                parents |= {f"{key}.{k}": parent for k, parent in saved.card.parents.items()}
        return parents
