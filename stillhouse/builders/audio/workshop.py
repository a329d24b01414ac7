"""The parts that the audio solvers' builders draw on."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from torch import Tensor

from ...base.errors import UserError
from ...base.rng import seed_from
from ...data.audio.segments import Segments
from ...engine import transforms
from ...engine.learner import Learner
from ...engine.solver import Solver
from ...engine.stream import Stream
from ...models.audio import audio_model
from ...models.weights import fill
from ...pipelines.cards import ModelCard
from ...pipelines.saved import SavedModel
from ...solvers.listener import Listener
from ..optim import get_ema
from ..schema import SPLITS
from ..workshop import Assembly, Workshop
from .datasets import DEFAULT_SAMPLE_RATE, as_an_epoch, get_segments
from .metrics import get_measures
from .schema import AudioRun


def get_splits(cfg: AudioRun, sample_rate: int, channels: int) -> dict[str, Segments]:
    splits = {name: cfg.dataset.of(name) for name in SPLITS if cfg.execute_only in (None, name)}
    if "train" in splits:
        splits["train"] = as_an_epoch(splits["train"], cfg.optim.updates_per_epoch)
    return {
        name: get_segments(cfg.datasource, split, name, sample_rate, channels, cfg.seed)
        for name, split in splits.items()
    }


class AudioWorkshop(Workshop[AudioRun]):
    """Its models are small, so every rank holds them whole."""

    @staticmethod
    def data_of(cfg: AudioRun) -> dict[str, Segments]:
        return get_splits(cfg, 1, 1)  # no fingerprint depends on the rate or the channels

    @staticmethod
    def downloads(cfg: AudioRun, named: Collection[SavedModel]) -> Iterator[str]:
        if cfg.evaluate.metrics.wer:
            yield cfg.metrics.wer.model

    @property
    def format(self) -> tuple[int, int]:
        """The rate and the channels of a fresh model."""
        return self.cfg.sample_rate or DEFAULT_SAMPLE_RATE, self.cfg.channels or 1

    def saved(self, key: str, families: Collection[str], what: str) -> SavedModel | None:
        saved = self.named.get(key)
        if saved and saved.card.model_family not in families:
            raise UserError(
                f"{key}={saved.reference} is a {saved.card.model_family} model, not {what}."
            )
        return saved

    def start(self, families: Collection[str], what: str) -> SavedModel | None:
        """Where the product begins."""
        return self.saved("resume_from", families, what) or self.saved(
            "continue_from", families, what
        )

    def network(self, family: str, config: Mapping[str, Any], start: SavedModel | None) -> Any:
        model = audio_model(family, config, seed_from(self.cfg.seed, "weights"))
        if start:
            fill(model, start.tensors(), start.weights)
        return model.to(self.world.device)

    def product(self, model: Any, freeze: Collection[str]) -> Learner[Any]:
        transforms.freeze(model, list(freeze))
        if self.cfg.activation_checkpointing:
            transforms.recompute_activations(model.units())
        if self.cfg.compile:
            transforms.compile_blocks(model.units())
        learner = self.learner(model, self.cfg.optim, self.cfg.optim.total_updates)
        learner.ema = get_ema({"model": model}, self.cfg.optim.ema)
        return learner

    def listener(
        self, splits: dict[str, Segments], band: Callable[[Tensor], Tensor] = lambda wav: wav
    ) -> Listener:
        return Listener(splits, get_measures(self.cfg, self.world.device), band)

    def assemble(
        self, solver: Solver, splits: dict[str, Segments], beneath: SavedModel | None, **fields: Any
    ) -> Assembly:
        """`fields` are those of the card, and `beneath` is the codec that they name."""
        cfg, train = self.cfg, self.cfg.dataset.of("train")
        card = ModelCard(
            name=self.name,
            solver=cfg.solver,
            parents=self.world.on_main(self.lineage),
            **fields,
        )
        stream = Stream(
            splits[cfg.execute_only or "train"],
            train.batch_size,
            cfg.seed,
            self.world,
            cfg.optim.accumulate,
            train.num_workers,
            cfg.dataset.replicate,
            shuffle=False,  # segments are drawn at random as it is
        )
        return Assembly(solver, stream, card, splits, beneath)
