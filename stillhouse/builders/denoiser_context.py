"""The parts that the builder of a denoiser's solver draws on, for any family and modality."""

import logging
import math
from collections.abc import Collection, Iterator
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..base import hub
from ..base.errors import UserError
from ..base.expert_files import EXPERTS, Expert
from ..base.links import Link
from ..base.rng import LARGE_VALUES
from ..base.schema import Guidance, parse, plain
from ..cards.card import ModelCard, Parent
from ..cards.guidance import warn_if_unguidable
from ..cards.saved import SavedModel
from ..cards.stray_loras import warn_of_stray_loras
from ..config.data_kinds import Datasets
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import AUTO, CODEC, OptimizerConfig
from ..config.solvers import auto_parents, plugins_of
from ..data.batch import Dataset, View
from ..engine.batch_padding import pad_batches
from ..engine.bucket_stream import BucketStream
from ..engine.learner import Learner
from ..engine.solver import Solver
from ..engine.stream import Stream
from ..engine.transforms import allow_variants, ramp_sparsity
from ..engine.world import World
from ..modalities.comparison import Comparison
from ..models.base import Denoiser
from ..models.experts import TwoExperts
from ..models.family import FAMILIES
from ..models.lora_files import lora_path, read_lora
from ..models.sequence import SequenceGroup
from ..models.sparse import ramped
from ..sampling.generator import Generator
from ..sampling.guidance import with_second_scale
from ..sampling.samplers import FewStepSampler, Sampler
from .binding import DataModelBinding
from .context import BuildContext, Pins, TrainingSetup
from .datasets import get_datasets
from .distillation import own_sampler, teacher_cache
from .evaluation import get_evaluator
from .initial_lora import PARENT, InitialLora
from .networks import ModelSource, NetworkBuilder
from .optim import get_ema
from .prompts import Prompts
from .sound_binding import SoundBinding

logger = logging.getLogger(__name__)


class DenoiserContext(BuildContext[DenoiserRun]):
    """The `ctx` of `build(cfg, ctx)`. docs/adding-a-method.md lists its public members."""

    def __init__(self, cfg: DenoiserRun, world: World, name: str, pins: Pins = None) -> None:
        super().__init__(cfg, world, name, pins)
        denoisers = {key: saved for key, saved in self.named.items() if key != CODEC}
        cfg, lead = self.cfg, next(iter(denoisers.values()), None)
        self.device, self.datasets = world.device, self.splits(lead or self.named.get(CODEC))
        self.binding = self.bind(lead)
        self.space = self.binding.space
        self._sources = {key: self.binding.saved(key, saved) for key, saved in denoisers.items()}
        self.evaluator = get_evaluator(cfg, self.datasets, self.binding, world.data_size)
        guided = [self.named["teacher"]] if "teacher" in self.named else denoisers.values()
        cards = (saved.card for saved in guided)
        self.prompts = Prompts.of(cfg.negative_prompt, self.datasets["train"], cards, self.space)
        self._lora_file: Path | None = None
        lora, initial = cfg.lora, self._initial_lora()
        if initial:
            rank = lora.rank or initial.rank
            lora = replace(lora, rank=rank, alpha=lora.alpha or initial.scale * rank)
        for saved in {saved.weights: saved for saved in denoisers.values()}.values():
            warn_of_stray_loras(saved, "To train on from one, set lora.init=FILE.", self._lora_file)
        group = SequenceGroup(world.rank % cfg.parallel.sequence, cfg.parallel.sequence)
        self.networks: NetworkBuilder[Denoiser] = NetworkBuilder(
            cfg, world.device, self.mesh(), lora, lora.roles, initial=initial, sequence=group
        )
        self.networks.maximum = world.maximum
        self.frozen: dict[str, Denoiser] = {}  # by role, those that stay throughout training
        self._trained: tuple[str, ModelSource, Learner[Denoiser]] | None = None

    def _initial_lora(self) -> InitialLora | None:
        cfg = self.cfg
        if not cfg.lora.init:
            return None
        if resumed := self.named.get("resume_from"):
            if not (resumed.card.lora and PARENT in resumed.card.parents):
                raise UserError("resume_from names a run that had no lora.init. Leave one out.")
            return InitialLora.resumed(resumed.card.lora)
        if not {*self.named, *auto_parents(cfg)} - {CODEC}:
            raise UserError("lora.init adapts a trained model, and has none. Set continue_from.")
        source = next(iter(self._sources.values()), None) or self.binding.fresh
        self._lora_file = lora_path(cfg.lora.init)
        file = read_lora(self._lora_file, FAMILIES[source.family], source.config)
        return InitialLora.of_file(file, cfg.lora.rank)

    def lineage(self) -> dict[str, Parent]:
        path = self._lora_file
        return super().lineage() | (
            {PARENT: Parent(str(path), 0, hub.sha256(path))} if path else {}
        )

    def splits(self, lead: SavedModel | None) -> Datasets:
        return get_datasets(self.cfg, lead)

    def bind(self, lead: SavedModel | None) -> DataModelBinding:
        parts = (self.datasets["train"], self.cfg, lead, self.device, self.datasets.values())
        if self.cfg.data_kind.sounds or (lead and lead.empty().makes_sound):
            return SoundBinding(*parts, named_codec=self.named.get(CODEC))
        return DataModelBinding(*parts)

    @staticmethod
    def data_of(cfg: DenoiserRun) -> Datasets:
        return get_datasets(cfg)

    @staticmethod
    def downloads(cfg: DenoiserRun, named: Collection[SavedModel]) -> Iterator[str | Link]:
        yield from cfg.data_kind.downloads(
            cfg, all(s.card.family.task != "denoiser" for s in named)
        )
        if cfg.score.features == "dinov2":
            yield cfg.score.model

    def model(self) -> Learner[Denoiser]:
        """The model that the run is for: a fresh one, or that of `continue_from`."""
        return self.trained_model("model", self.start(), self.cfg.optim.total_updates)

    def student(self, updates: int | None = None) -> Learner[Denoiser]:
        """The student that the run is for. Its schedule spans `updates`, or else the run's."""
        updates = updates or self.cfg.optim.total_updates
        return self.trained_model("student", self.student_source(), updates)

    def auxiliary(self, role: str, optim: OptimizerConfig | None = None) -> Learner[Denoiser]:
        """Another denoiser to train, such as a critic. It starts as any teacher, or else fresh."""
        source = self.source("teacher" if "teacher" in self.cfg.REFERENCES else "continue_from")
        module = self.networks.network(role, source)
        return self.learner(module, optim or self.cfg.optim, self.cfg.optim.total_updates)

    def teacher(self) -> Generator:
        """The frozen teacher, with the sampler of its card."""
        sampler = own_sampler(source := self.source("teacher"))
        self.frozen["teacher"] = self.networks.network(None, source)
        return self.generator(self.frozen["teacher"], sampler)

    def generator(self, model: Denoiser, sampler: Sampler) -> Generator:
        """Pair a network with a sampler, at the data's shape and with its negative prompt."""
        return Generator(model, sampler, self.space.shape, self.prompts.negative(model))

    def comparison(self, teacher: Generator, student: Generator) -> Comparison:
        """The evaluator of a student, which shows it beside its teacher."""
        cfg: Any = self.cfg
        teacher = replace(
            teacher, sampler=teacher.sampler.adjusted(cfg.compare.teacher_steps, None)
        )
        cache = None
        if cfg.compare.against == "teacher":
            data, source = self.evaluator.splits["evaluate"].examples, self.source("teacher")
            cache = self.world.on_main(
                lambda: teacher_cache(cfg, source, teacher.sampler, data, self.prompts)
            )
        return Comparison(self.evaluator, teacher, student, cache)

    def assemble(
        self, solver: Solver, sampler: Sampler, train: Dataset | None = None
    ) -> TrainingSetup:
        """Finish the build. The card gets `sampler`; `train` replaces the training split."""
        parse(type(sampler), plain(sampler), "sampler.")  # as its card will be read
        role, source, learner = self._check_learners(solver)
        lora, encoders = self.networks.lora(role, learner.module), self.space.encoders
        base = source.saved if lora else None
        plugins = plugins_of(self.cfg, source.family)
        card = ModelCard(
            name=self.name,
            solver=self.cfg.solver,
            model_family=source.family,
            model_config=source.config,
            classes=self.datasets["train"].classes if self.space.takes == "classes" else (),
            sampler=plain(sampler),
            negative_prompt=None
            if isinstance(sampler, FewStepSampler)
            else self.prompts.negative_prompt,
            fix_prompts=self.prompts.fixed or None,
            fps=self.binding.fps,
            encoders=encoders.link if encoders else None,
            lora=lora if base else None,
            base=self.world.on_main(lambda: base.link() if base else None),
            codec=self.world.on_main(self.binding.codec_link),
            plugins={part: path.name for part, path in plugins.items()} or None,
            parents=self.world.on_main(self.lineage),
        )
        if self.cfg.device_noise and (values := math.prod(self.space.shape)) < LARGE_VALUES:
            logger.warning(
                "device_noise has no effect: a sample has %d values, and it applies from %d.",
                *(values, LARGE_VALUES),
            )
        if train is None:
            self.prompts.load(learner.module)
        stream = self._stream(
            train or self.binding.for_training(self.datasets["train"], self.world)
        )
        if self.cfg.compile and isinstance(stream, BucketStream):
            allow_variants(len(self.space.shapes))
            for module in {*(each.module for each in self.learners), *self.frozen.values()}:
                pad_batches(module, stream.padding)
        needs = {"base": base, "codec": self.binding.codec}
        return TrainingSetup(solver, stream, card, self.datasets, needs)

    def _check_learners(self, solver: Solver) -> tuple[str, ModelSource, Learner[Denoiser]]:
        """Check that the engine will save all that trains, and return the trained model's part."""
        listed, name = list(solver.learners.values()), f"solver={self.cfg.solver}"
        if not (self._trained and listed[:1] == [self._trained[2]]):
            raise UserError(
                f"The first of the `learners` of {name} must be the one that the run is for, from "
                "ctx.model() or ctx.student()."
            )
        if any(learner not in listed for learner in self.learners):
            raise UserError(f"A learner of {name} is not in its `learners`, so would not be saved.")
        return self._trained

    def source(self, key: str, otherwise: ModelSource | None = None) -> ModelSource:
        """The model that the config's `key` names; if none, `otherwise` or a fresh model.

        A parent that is still `auto` stands in as a fresh model, so that a run can be checked in
        full before the parent is trained.
        """
        if key not in self.cfg.REFERENCES:
            raise UserError(
                f"solver={self.cfg.solver} has no {key}. Its schema must extend "
                "api.DistillationRun."
            )
        if source := self._sources.get(key, otherwise):
            return source
        return replace(self.binding.fresh, stand_in=getattr(self.cfg, key) == AUTO)

    def start(self, otherwise: ModelSource | None = None) -> ModelSource:
        """The source of the model that the run is for."""
        if source := self._sources.get("resume_from"):
            source = source.resumed()
        else:
            source = self.source("continue_from", otherwise)
        if (sparsity := self.cfg.vsa.sparsity) is None:
            return source
        return replace(
            source, config=FAMILIES[source.family].with_sparsity(source.config, sparsity)
        )

    def student_source(self) -> ModelSource:
        return self.start(otherwise=self.source("student", otherwise=self.source("teacher")))

    def trained_model(
        self, role: str, source: ModelSource, updates: int, expert: Expert | None = None
    ) -> Learner[Denoiser]:
        """The learner whose weights the run is for. `optim` and `freeze` describe it.

        With an `expert`, the other of its two is frozen.
        """
        wanted = [expert] if expert else list(EXPERTS)
        idle = [other for other in EXPERTS if other not in wanted]
        model = self.networks.network(role, source, (*self.cfg.freeze, *idle))
        if isinstance(model, TwoExperts) and model.trained != wanted:
            raise UserError(
                "freeze leaves a whole expert with nothing to train at its noise levels. To train "
                "one alone, use solver=flow with flow.expert=high or low."
            )
        learner = self.learner(model, self.cfg.optim, updates)
        learner.ema = get_ema({"model": model}, self.cfg.optim.ema)
        target, by, every = astuple(self.cfg.vsa)
        if target and by and not self.cfg.execute_only:
            if (reached := ramped(target, by, every, updates - 1)) < target:
                logger.warning(
                    "In its %d updates, the ramp only reaches sparsity %.2f, and the model will be "
                    "saved at %g. Raise vsa.ramp_by, or lower vsa.ramp_every.",
                    *(updates, reached, target),
                )
            ramp_sparsity(model, lambda: ramped(target, by, every, learner.updates))
        self._trained = role, source, learner
        return learner

    def require_samples(self, what: str) -> None:
        if not self.datasets["train"].has_samples:
            wanted = self.binding.modality.name
            raise UserError(f"{what} needs {wanted}, and this data has only prompts.")

    def guidance(
        self, key: str, given: Guidance | None, *roles: str, second: float | None = None
    ) -> Guidance:
        """The value of the config's `key`. Null means that of the first of `roles` with a card.

        `second` is the value of `KEY_2`, for a low-noise expert. With one, the result is a pair.
        """
        if given is None:
            cards = (self.named[role].card for role in roles if role in self.named)
            given = next((card.build_sampler().guidance for card in cards), 1.0)
        elif given != 1 and self.space.takes == "nothing":
            raise UserError(f"{key}={given} needs a condition, and this model takes none.")
        if second is not None:
            models = (self.named[role].empty() for role in roles if role in self.named)
            given = with_second_scale(given, second, next(models, self.binding.model), f"{key}_2")
        if "teacher" in roles and (teacher := self.named.get("teacher")):
            warn_if_unguidable(teacher.card, f"teacher={teacher.reference}", key, given)
        self.prompts.guides |= given != 1
        return given

    def _stream(self, train: Dataset) -> Stream:
        cfg = self.cfg
        if cfg.dataset.fixed_noise:
            if self.space.shape not in train.shapes or cfg.data_kind.brings_noise:
                raise UserError("dataset.fixed_noise needs clean data in the model's own space.")
            train = View(train, torch.arange(len(train)), fixed_noise=True)
        mixed = train.buckets and len(train.buckets.members()) > 1
        return (BucketStream if mixed else Stream)(
            train,
            cfg.dataset.batch_size,
            cfg.seed,
            self.world,
            cfg.optim.accumulate,
            cfg.dataset.num_workers,
            cfg.dataset.replicate,
            cfg.dataset.shuffle,
            partial(self.space.inputs, train),
        )
