"""A card with its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from torch import Tensor

from ..base import files, hub, model_folders
from ..base.errors import UserError
from ..base.links import SIG, Link
from ..base.rng import CPU
from ..models import empty_model
from ..models.audio_family import AudioFamily
from ..models.base import Denoiser
from ..models.encoders import Encoders
from ..models.weights import completed, read_weights
from .card import ModelCard, Parent
from .pretrained import release_card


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
        if not (found and isinstance(family := found.card.family, AudioFamily)):
            return found
        if (inner := family.inner_codec(found.weights)) is None:
            return found
        name, release = inner
        folder = Link(found.reference, license=model_folders.licence_of(found.weights.parent))
        card = release_card(found.card.name, name, release, folder)
        return replace(found, card=card, part=release.prefix)

    @cached_property
    def encoders(self) -> Encoders | None:
        """The model's encoders on the CPU, for their sizes. They load only if they are used."""
        return Encoders(self.card.encoders, CPU) if self.card.encoders else None

    @cached_property
    def sha256(self) -> str:
        """The hash of its weights file, or for shards, of their hashes."""
        hashes = [hub.sha256(path) for path in model_folders.shards_of(self.weights)]
        return hashes[0] if len(hashes) == 1 else sha256("".join(hashes).encode()).hexdigest()

    @property
    def nbytes(self) -> int:
        if self.part:
            return sum(tensor.nbytes for _, tensor in self.stored())
        own = sum(path.stat().st_size for path in model_folders.shards_of(self.weights))
        return own + (self.base.nbytes if self.base else 0)

    def empty(self) -> Denoiser:
        """Build its denoiser on the meta device."""
        model = empty_model(self.card.family.name, self.card.model_config)
        if model.num_classes != len(self.card.classes):
            raise UserError(
                f"The card of {self.reference} lists {len(self.card.classes)} classes, and its "
                f"network has {model.num_classes}."
            )
        return model

    def stored(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the tensors of its own file, one at a time, under the network's names."""
        for prefix, paths in model_folders.files_by_prefix(self.weights).items():
            for path in paths:
                if (whole := self.card.family.converted(self.card.model_config, path)) is not None:
                    yield from whole
                    continue
                for name, tensor in read_weights(path, lambda name: bool(self._own_name(name))):
                    yield prefix + self._own_name(name), tensor

    def _own_name(self, stored: str) -> str:
        """The network's name for a stored tensor. It is empty for another model's tensor."""
        family = self.card.family
        rename = family.adapter_name if self.card.lora else family.tensor_name
        return (stored.startswith(self.part) and rename(stored.removeprefix(self.part))) or ""

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the tensors of the whole model, with any adapters merged into their base."""
        if self.card.lora and self.base:
            additions = self.card.family.empty(self.card.model_config).additions()
            base = completed(self.base.tensors(), additions)
            return self.card.lora.merged(base, dict(self.stored()))
        return self.stored()

    def pin(self) -> Parent:
        return Parent(self.reference, self.card.step, self.sha256, self.card.license, self.revision)

    def link(self) -> Link:
        """Make a link to these very weights, which holds from any working folder."""
        runs, reference = (files.outputs_dir() / "xps").resolve(), str(self.weights)
        if self.weights.is_relative_to(runs):
            reference = SIG + self.weights.relative_to(runs).as_posix()
        return Link(self.source or reference, self.revision, self.sha256, self.card.license)
