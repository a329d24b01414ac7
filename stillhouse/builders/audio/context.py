"""The build context that the audio solvers' builders share."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from ...base.errors import UserError
from ...base.links import Link
from ...base.rng import CPU, seed_from
from ...cards.card import ModelCard
from ...cards.saved import SavedModel
from ...config.audio_schema import AudioRun
from ...config.schema import CODEC, LoraConfig
from ...data.audio.segments import Segments
from ...data.batch import Rows
from ...engine import transforms
from ...engine.learner import Learner
from ...engine.stream import Stream
from ...modalities.reconstruction import ReconstructionEvaluator
from ...models.audio.codec import Codec
from ...models.audio_family import CODECS, audio_model
from ...models.family import Task
from ...models.weights import digest_of, fill, materialise
from ...pipelines.audio import load_audio_model
from ..context import BuildContext
from ..networks import ModelSource, NetworkBuilder
from ..optim import get_ema
from .codecs import fresh_codec
from .datasets import DEFAULT_SAMPLE_RATE, get_splits
from .metrics import get_measures

logger = logging.getLogger(__name__)

_TRAINED_ROLE = "model"


class FrozenCodec(NamedTuple):
    module: Codec
    saved: SavedModel | None  # None: it stands in for a parent that is yet to be trained
    link: Link | None


class Adapters(NamedTuple):
    base: SavedModel | None
    fields: dict[str, Any]  # for the card


def _splits(cfg: AudioRun, form: tuple[int, int]) -> dict[str, Segments]:
    updates = cfg.optim.updates_per_epoch
    return get_splits(
        cfg.datasource, cfg.dataset, cfg.execute_only, updates, form, cfg.seed, cfg.KIND
    )


class AudioContext(BuildContext[AudioRun]):
    NetworkBuilder: type[NetworkBuilder[Any]] = NetworkBuilder

    @staticmethod
    def data_of(cfg: AudioRun) -> dict[str, Segments]:
        return _splits(cfg, (1, 1))  # no fingerprint depends on the rate or the channels

    @staticmethod
    def downloads(cfg: AudioRun, named: Collection[SavedModel]) -> Iterator[str]:
        yield from cfg.downloads()

    def splits(self, codec: Codec) -> dict[str, Segments]:
        splits = _splits(self.cfg, (codec.sample_rate, codec.channels))
        for segments in splits.values():
            segments.check()
        return splits

    @property
    def format(self) -> tuple[int, int]:
        """The sample rate and the channel count of a fresh model."""
        return self.cfg.sample_rate or DEFAULT_SAMPLE_RATE, self.cfg.channels or 1

    def saved(self, key: str, tasks: Collection[Task], what: str) -> SavedModel | None:
        saved = self.named.get(key)
        if saved and saved.card.family.task not in tasks:
            raise UserError(
                f"{key}={saved.reference} is a {saved.card.model_family} model, not {what}."
            )
        return saved

    def start(self, tasks: Collection[Task], what: str) -> SavedModel | None:
        """The saved model that the trained model starts from, if any."""
        return self.saved("resume_from", tasks, what) or self.saved("continue_from", tasks, what)

    def codec(self, start: SavedModel | None, tasks: Collection[Task] = CODECS) -> FrozenCodec:
        """The frozen codec. A model that the run starts from brings one, as does a MusicGen."""
        named, device = self.saved(CODEC, (*tasks, "audio_lm"), "a codec"), self.world.device
        named, own = named and (named.codec or named), start and start.codec
        saved = own or named
        module = load_audio_model(saved, device) if saved else self._stand_in().to(device)
        if start and own and named and digest_of(load_audio_model(named, CPU)) != digest_of(module):
            raise UserError(f"{start.reference} has another codec than {CODEC}={named.reference}.")
        if ((count := getattr(self.cfg, "n_q", None)) or 0) > module.num_codebooks:
            raise UserError(
                f"n_q={count} is more than the codec's {module.num_codebooks} codebooks."
            )
        for key in ("sample_rate", "channels")[: 1 if self.wants_stereo_of(module) else 2]:
            if (wanted := getattr(self.cfg, key)) not in (None, actual := getattr(module, key)):
                raise UserError(f"{key}={wanted} would be ignored: the codec has {key}={actual}.")
        if start and start.card.codec and start.card.codec.digest:  # a copy has other bytes
            return FrozenCodec(module, saved, replace(start.card.codec, copy=None))
        return FrozenCodec(module, saved, self.world.on_main(saved.link) if saved else None)

    def wants_stereo_of(self, codec: Codec) -> bool:
        """Whether the run models stereo through a mono codec, a channel at a time."""
        return self.cfg.INTERLEAVES and (self.cfg.channels, codec.channels) == (2, 1)

    def _stand_in(self) -> Codec:
        """A fresh codec, so that the run can be checked before its parent is trained."""
        rate, channels = self.format
        rate = self.cfg.sample_rate or min(rate, self.cfg.datasource.max_sample_rate or rate)
        return fresh_codec(rate, channels)

    def warn_of_changes(self, start: SavedModel | None, sampler: Mapping[str, Any]) -> None:
        """Warn if the recipe, which follows the data, samples unlike the starting model."""
        then = start.card.sampler if start and not self.cfg.execute_only else {}
        if changes := [f"{k} {then[k]} -> {v}" for k, v in sampler.items() if then.get(k, v) != v]:
            logger.warning(
                "This run's settings differ from those of the model it starts from: %s. See "
                "sampler.*, dataset.segment_duration and recipe=%s_pretrained.",
                *(", ".join(changes), self.cfg.solver),
            )

    def large_trained_model(
        self, source: ModelSource, lora: LoraConfig
    ) -> tuple[Learner[Any], Adapters]:
        source = source.resumed() if "resume_from" in self.named else source
        model, adapters = self.large_network(source, lora)
        return self._averaged(model), adapters

    def large_network(self, source: ModelSource, lora: LoraConfig) -> tuple[Any, Adapters]:
        """Build a network that may be sharded, or adapted by LoRA."""
        networks = self.NetworkBuilder(
            self.cfg, self.world.device, self.mesh(), lora, [_TRAINED_ROLE]
        )
        model = networks.network(_TRAINED_ROLE, source, self.cfg.freeze)
        if not ((adapters := networks.lora(_TRAINED_ROLE, model)) and source.saved):
            return model, Adapters(None, {})
        fields = {"lora": adapters, "base": self.world.on_main(source.saved.link)}
        return model, Adapters(source.saved, fields)

    def network(self, family: str, config: Mapping[str, Any], start: SavedModel | None) -> Any:
        model = audio_model(family, config, seed_from(self.cfg.seed, "weights"))
        if start:
            fill(model, start.tensors(), start.weights)
        materialise(model, self.world.device)
        return model

    def trained_model(self, model: Any, freeze: Collection[str]) -> Learner[Any]:
        """The learner of a small trained model, which every rank holds whole."""
        transforms.freeze(model, list(freeze))
        transforms.wrap_blocks(
            model.repeated_blocks(),
            compile=self.cfg.compile,
            recompute=self.cfg.activation_checkpointing,
            offload_activations=self.cfg.offload.activations,
        )
        return self._averaged(model)

    def _averaged(self, model: Any) -> Learner[Any]:
        learner = self.learner(model, self.cfg.optim, self.cfg.optim.total_updates)
        learner.ema = get_ema({"model": model}, self.cfg.optim.ema)
        return learner

    def evaluator(
        self, splits: dict[str, Segments], band: Callable[[Tensor], Tensor] = lambda wav: wav
    ) -> ReconstructionEvaluator:
        return ReconstructionEvaluator(splits, get_measures(self.cfg, self.world.device), band)

    def card(self, **fields: Any) -> ModelCard:
        parents = self.world.on_main(self.lineage)
        return ModelCard(name=self.name, solver=self.cfg.solver, parents=parents, **fields)

    def stream(
        self, splits: Mapping[str, Segments], encode: Callable[[Rows], Rows] = lambda rows: rows
    ) -> Stream:
        cfg, train = self.cfg, self.cfg.dataset.of("train")
        return Stream(
            splits[cfg.execute_only or "train"],
            train.batch_size,
            cfg.seed,
            self.world,
            cfg.optim.accumulate,
            train.num_workers,
            cfg.dataset.replicate,
            shuffle=False,  # segments are drawn at random as it is
            encode=encode,
        )
