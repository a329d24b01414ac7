"""`lora.init`: the adapters of a run's model start as those of a file."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mode

from torch import Tensor

from ..base.errors import UserError
from ..base.expert_files import EXPERTS
from ..models.lora import DOWN, UP, Lora
from ..models.lora_files import Layer, LoraFile
from ..models.weights import Weights

logger = logging.getLogger(__name__)

PARENT = "lora_init"  # the file's key among a card's parents
_EXPERT = re.compile(rf"^({'|'.join(EXPERTS)})\.")


@dataclass(frozen=True)
class InitialLora:
    rank: int  # that the run takes, unless its config gives one
    scale: float  # alpha over rank, likewise
    names: Sequence[str]  # of the layers that must have adapters
    layers: Mapping[str, Layer] = field(default_factory=dict)

    @classmethod
    def of_file(cls, file: LoraFile, rank: int | None) -> "InitialLora":
        layers = file.layers.values()
        if not layers:
            raise UserError(f"lora.init: {file.path} adapts only the frozen text encoder.")
        if any(layer.bias is not None and layer.bias.any() for layer in layers):
            raise UserError(f"lora.init: {file.path} changes biases, which no run's adapters do.")
        if (most := max(len(layer.down) for layer in layers)) > (rank or most):
            raise UserError(
                f"lora.rank={rank} cannot hold {file.path}, whose rank is {most}. Leave it out."
            )
        if file.text:
            logger.warning(
                "lora.init takes the denoiser's adapters from %s, and not the text encoder's.",
                file.path,
            )
        # Without an expert's name, so that both get these layers, and diffusers finds them.
        names = dict.fromkeys(_EXPERT.sub("", name) for name in file.layers)
        return cls(most, mode(layer.scale for layer in layers), list(names), file.layers)

    @classmethod
    def resumed(cls, lora: Lora) -> "InitialLora":
        """The start of a run whose checkpoint has the adapters, so that it needs no file."""
        return cls(lora.rank, lora.alpha / lora.rank, lora.target_modules)

    def targets(self, given: tuple[str, ...] | None, usual: tuple[str, ...]) -> tuple[str, ...]:
        """The config's layers, or else the family's usual ones with any others of the file."""
        ends = tuple(f".{target}" for target in given or usual)
        others = [name for name in self.names if not f".{name}".endswith(ends)]
        if given and others:
            raise UserError(
                f"lora.target_modules lacks {others[0]}, which lora.init adapts. Leave it out."
            )
        return (*(given or usual), *others)

    def over(self, fresh: Weights, lora: Lora) -> Iterator[tuple[str, Tensor]]:
        """Put the file's adapters into fresh ones, with B scaled so that they change as much."""
        for name, value in fresh:
            if layer := self.layers.get(name.removesuffix(DOWN).removesuffix(UP)):
                rank = len(layer.down)
                if name.endswith(DOWN):
                    value[:rank] = layer.down
                else:
                    value[:, :rank] = layer.up * (layer.scale * lora.rank / lora.alpha)
            yield name, value
