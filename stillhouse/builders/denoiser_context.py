"""The parts that the builders of image and video solvers draw on."""

import functools
import logging
from collections.abc import Collection, Iterator
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.links import Link
from ..base.schema import plain
from ..cards.card import ModelCard
from ..cards.saved import SavedModel
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import AUTO
from ..data.batch import Dataset, View
from ..data.prepared import Index, is_prepared, read_index
from ..data.prepared_videos import VideoIndex
from ..engine.learner import Learner
from ..engine.solver import Solver
from ..engine.stream import Stream
from ..engine.world import World
from ..models import ADAPTED, empty_model
from ..models.base import Denoiser
from ..models.sparse import ramped
from ..sampling.samplers import FlowSampler, Sampler
from .binding import DataModelBinding
from .context import BuildContext, Pins, TrainingSetup
from .datasets import Datasets, get_datasets
from .evaluation import get_evaluator
from .networks import ModelSource, NetworkBuilder
from .optim import get_ema

logger = logging.getLogger(__name__)

_INDEXES: dict[str, Any] = {"images": Index, "videos": VideoIndex}


class DenoiserContext(BuildContext[DenoiserRun]):
    def __init__(self, cfg: DenoiserRun, world: World, name: str, pins: Pins = None) -> None:
        super().__init__(cfg, world, name, pins)
        cfg, lead = self.cfg, next(iter(self.named.values()), None)
        self.datasets = self.splits(lead)
        self.binding = DataModelBinding(self.datasets["train"], cfg, lead, world.device)
        self._sources = {key: self.binding.saved(key, saved) for key, saved in self.named.items()}
        self.evaluator = get_evaluator(cfg, self.datasets, self.binding)
        self.networks = NetworkBuilder(
            cfg, empty_model, world.device, self.mesh(), cfg.lora, cfg.lora.roles or cfg.ROLES
        )
        self._embedded = functools.cache(self._embed)

    def splits(self, lead: SavedModel | None) -> Datasets:
        return get_datasets(self.cfg, lead)

    @staticmethod
    def data_of(cfg: DenoiserRun) -> Datasets:
        return get_datasets(cfg)

    @staticmethod
    def downloads(cfg: DenoiserRun, named: Collection[SavedModel]) -> Iterator[str | Link]:
        kind, folder = cfg.datasource.kind, Path(cfg.datasource.train or "").expanduser()
        captioned = kind in ("images", "videos", "moving_digits")
        if kind in _INDEXES and is_prepared(folder):
            index = read_index(folder, _INDEXES[kind])
            captioned = getattr(index, "labels", "captions") == "captions" and not index.encoders
            yield from filter(None, [index.encoders])
        if captioned and not named:
            yield cfg.model.text_encoder
        if cfg.score.features == "dinov2":
            yield cfg.score.model

    def source(self, key: str, otherwise: ModelSource | None = None) -> ModelSource:
        """What the config's reference `key` names; if nothing, `otherwise` or a fresh model.

        A parent that is still `auto` stands in as a fresh model, so that a run can be checked in
        full before the parent is trained.
        """
        if source := self._sources.get(key, otherwise):
            return source
        return replace(self.binding.fresh(), stand_in=getattr(self.cfg, key) == AUTO)

    def start(self, otherwise: ModelSource | None = None) -> ModelSource:
        """Where the product begins."""
        if source := self._sources.get("resume_from"):
            source = source.resumed()
        else:
            source = self.source("continue_from", otherwise)
        if self.cfg.vsa.sparsity is None:
            return source
        if source.family != "wan":
            raise UserError("vsa.sparsity applies to Wan models alone.")
        return replace(source, config=source.config | {"sparsity": self.cfg.vsa.sparsity})

    def require_samples(self, what: str) -> None:
        if not self.datasets["train"].has_samples:
            raise UserError(f"{what} needs videos, and this data has only prompts.")

    def frozen(
        self, source: ModelSource, networks: NetworkBuilder[Denoiser] | None = None
    ) -> Denoiser:
        return self._with_null((networks or self.networks).network(None, source), source)

    def trained_model(
        self, role: str, source: ModelSource, total_updates: int
    ) -> Learner[Denoiser]:
        """The learner whose weights the run is for. `optim` and `freeze` describe it."""
        model = self._with_null(self.networks.network(role, source, self.cfg.freeze), source)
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

    def guidance(self, key: str, given: float | None, *roles: str) -> float:
        """The value of the config's `key`. Null means that of the first of `roles` with a card."""
        if given is None:
            cards = (self.named[role].card for role in roles if role in self.named)
            return next((getattr(card.build_sampler(), "guidance", 1.0) for card in cards), 1.0)
        if given != 1 and self.binding.space.takes == "nothing":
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
        if prompt and not (self.binding.space.takes == "text" and self.binding.space.encoders):
            raise UserError("negative_prompt is set, but this model has no way to read a prompt.")
        return prompt

    def _with_null(self, model: Denoiser, source: ModelSource) -> Denoiser:
        if source.family in ADAPTED:
            model.null = lambda: self._embedded(None)
        if self.negative_prompt:
            model.negative = lambda: self._embedded(self.negative_prompt)
        return model

    def _embed(self, prompt: str | None) -> Tensor:
        """Called when first needed, since it may take loading a text encoder."""
        train, encoders = self.datasets["train"], self.binding.space.encoders
        text = train.embedded(prompt)
        if text is None and encoders:
            text = encoders.embed_one(prompt or encoders.empty_prompt)
            if train.text_width:
                encoders.unload_text_encoder()
        text = torch.zeros(1, train.text_width) if text is None else text
        return text.to(self.world.device, torch.float32)

    def assemble(
        self,
        solver: Solver,
        trained_model: ModelSource,
        sampler: Sampler,
        train: Dataset | None = None,
    ) -> TrainingSetup:
        """`train` takes the place of the training split."""
        role, learner = next(iter(solver.learners.items()))
        lora, encoders = self.networks.lora(role, learner.module), self.binding.space.encoders
        base = trained_model.saved if lora else None
        card = ModelCard(
            name=self.name,
            solver=self.cfg.solver,
            model_family=trained_model.family,
            model_config=trained_model.config,
            classes=self.datasets["train"].classes if self.binding.space.takes == "classes" else (),
            sampler=plain(sampler),
            negative_prompt=self.negative_prompt if isinstance(sampler, FlowSampler) else None,
            fps=self.binding.fps,
            encoders=encoders.link if encoders else None,
            lora=lora if base else None,
            base=self.world.on_main(lambda: base.link() if base else None),
            parents=self.world.on_main(self.lineage),
        )
        return TrainingSetup(
            solver,
            self._stream(train or self.datasets["train"]),
            card,
            self.datasets,
            {"base": base},
        )

    def _stream(self, train: Dataset) -> Stream:
        cfg = self.cfg
        if cfg.dataset.fixed_noise:
            if self.binding.shape != train.shape or cfg.datasource.kind == "parquet":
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
            functools.partial(self.binding.space.inputs, train),
        )
