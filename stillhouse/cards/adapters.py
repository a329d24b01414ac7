"""The adapters of a model whose base has adapters too, as one adapter on the model beneath all."""

from contextlib import suppress
from dataclasses import dataclass, replace

from torch import Tensor

from ..base.errors import UserError
from ..base.links import Link
from ..models.lora import Lora, stacked
from .saved import SavedModel


@dataclass(frozen=True)
class WholeAdapter:
    """All that LoRA has changed in `base`, which has no adapters itself."""

    lora: Lora
    tensors: dict[str, Tensor]
    base: SavedModel
    link: Link  # to the base


def whole_adapter(saved: SavedModel) -> WholeAdapter | None:
    """Join a model's adapters with those of its bases. None if it has no adapters."""
    adapters, link = [], None
    while saved.card.lora and saved.card.base and saved.base:
        adapters.append((saved.card.lora, dict(saved.stored())))
        link, saved = saved.card.base, _unmerged(saved.base, saved.card.base)
    return WholeAdapter(*stacked(adapters), saved, link) if link else None


def _unmerged(base: SavedModel, link: Link) -> SavedModel:
    """The original of a copied base, if it has adapters: the first release's copies merge them."""
    if link.copy and base.card.solver and not base.card.lora:
        with suppress(UserError, OSError):
            if (original := base.follow(replace(link, copy=None))).card.lora:
                return original
    return base
