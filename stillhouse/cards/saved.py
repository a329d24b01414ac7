"""A card with its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from torch import Tensor

from ..base import files, hub, reading
from ..base.links import SIG, Link
from ..models import ADAPTED, AUDIO, empty_model
from ..models.base import Denoiser
from ..models.lora import from_diffusers
from ..models.musicgen.stock import CODEC_PART, is_own
from ..models.weights import completed, read_weights
from .card import ModelCard, Parent
from .pretrained import codec_card, current_name, part_name


@dataclass(frozen=True)
class SavedModel:
    reference: str
    card: ModelCard
    follow: Callable[[Link], "SavedModel"]
    revision: str | None = None  # the commit, for a model on the hub
    source: str | None = None  # a pipeline or a card's file; by default it is a checkpoint
    part: str = ""  # how its tensors' names begin, in a file that it shares

    @property
    def weights(self) -> Path:
        return Path(self.card.checkpoint)

    @cached_property
    def base(self) -> "SavedModel | None":
        return self.follow(self.card.base) if self.card.base else None

    @cached_property
    def codec(self) -> "SavedModel | None":
        found = self.follow(self.card.codec) if self.card.codec else None
        if not found or found.card.model_family != "musicgen":
            return found
        network = reading.read_json(found.weights.with_name("config.json"))["audio_encoder"]
        card = codec_card(found.card.name, network, found.weights)
        return replace(found, card=card, part=CODEC_PART)

    @cached_property
    def sha256(self) -> str:
        """Of its file, or for shards, of their hashes."""
        hashes = [hub.sha256(path) for path in hub.shards_of(self.weights)]
        return hashes[0] if len(hashes) == 1 else sha256("".join(hashes).encode()).hexdigest()

    @property
    def nbytes(self) -> int:
        if self.part:
            return sum(tensor.nbytes for _, tensor in self.stored())
        own = sum(path.stat().st_size for path in hub.shards_of(self.weights))
        return own + (self.base.nbytes if self.base else 0)

    def empty(self) -> Denoiser:
        return empty_model(self.card.model_family, self.card.model_config)

    def stored(self) -> Iterator[tuple[str, Tensor]]:
        """Its own tensors, one at a time."""
        adapted = self.card.model_family in (*ADAPTED, "seanet", "higgs")
        for path in hub.shards_of(self.weights):
            for name, tensor in read_weights(path, self._is_own):
                name = name.removeprefix(self.part)
                yield self._own_name(name) if adapted else name, tensor

    def _is_own(self, name: str) -> bool:
        if self.card.model_family == "musicgen":
            return is_own(name)
        return name.startswith(self.part) and not name.endswith(".masked_spec_embed")  # Higgs's

    def _own_name(self, name: str) -> str:
        if self.card.lora:  # an exported adapter has diffusers' names
            name = name.removeprefix(f"{part_name(self.card.model_family)}.")
            return from_diffusers(name)
        return current_name(name)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Those of the whole model, with any adapters merged into their base."""
        if self.card.lora and self.base:
            additions = {} if self.card.model_family in AUDIO else self.empty().additions()
            base = completed(self.base.tensors(), additions)
            return self.card.lora.merged(base, dict(self.stored()))
        return self.stored()

    def pin(self) -> Parent:
        return Parent(self.reference, self.card.step, self.sha256, self.card.license)

    def link(self) -> Link:
        """To these very weights, from any working folder."""
        runs, reference = (files.outputs_dir() / "xps").resolve(), str(self.weights)
        if self.weights.is_relative_to(runs):
            reference = SIG + self.weights.relative_to(runs).as_posix()
        return Link(self.source or reference, self.revision, self.sha256, self.card.license)
