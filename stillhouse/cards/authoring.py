"""Making, saving and registering cards from Python."""

from collections.abc import Mapping
from dataclasses import replace
from os import fspath
from pathlib import Path
from typing import Any

from ..base import files
from ..base.errors import UserError
from ..models.family import FAMILIES
from . import named
from .card import ModelCard
from .references import Reference, complete_card, locate, resolve


def create_model_card(
    checkpoint: Reference,
    model_family: str | None = None,
    model_config: Mapping[str, Any] | None = None,
    **fields: Any,
) -> ModelCard:
    """A card for a weights file, or for any reference with some of its fields changed.

    `fields` are a card's other keys, such as `name`, `model_arch`, `classes` and `sampler`.
    """
    config = None if model_config is None else dict(model_config)
    given = {"model_family": model_family, "model_config": config, **fields}
    data = {"name": Path(checkpoint).stem, "checkpoint": fspath(checkpoint)}
    card = complete_card(data | {k: v for k, v in given.items() if v is not None}, Path.cwd())
    if plugin := FAMILIES.plugin(card.model_family):
        card = replace(card, plugins=(card.plugins or {}) | {"family": plugin.name})
    saved = resolve(card)
    if card.family.task == "denoiser":
        saved.empty()
    else:
        card.family.empty(card.model_config)
    return card


def create_model_card_from_training_folder(folder: Reference, step: int | None = None) -> ModelCard:
    """The card of a run's best checkpoint, or of its checkpoint at `step`."""
    return resolve(locate(folder), step).card


def save_model_card(card: ModelCard, path: Reference) -> Path:
    """Write a YAML file, or `model_card.yaml` in a folder. It names the weights relatively."""
    target = Path(path).expanduser()
    target = target / "model_card.yaml" if target.is_dir() else target
    if target.suffix.lower() not in files.YAML_SUFFIXES:
        raise UserError(f"A card's file must end in .yaml, which {target} does not.")
    target.parent.mkdir(parents=True, exist_ok=True)
    card.save(target)
    return target


def register_model_card(card: ModelCard | Reference, name: str | None = None) -> None:
    """Let `name`, or else the card's own name, stand for a card in this process."""
    card = resolve(card).card
    name = name or card.name
    if named.ADDED.setdefault(name, card) != card:
        raise UserError(f"Another card is already registered as {name!r}.")
