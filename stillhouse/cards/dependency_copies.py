"""Copies of the small local models that a run needs for inference, so that it outlives them."""

import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..base import files, model_folders
from ..base.layout import CARD, WEIGHTS
from ..base.links import Link
from ..models.encoders import folder_of
from ..models.tts.backbones import load_tokenizer
from ..models.weights import write_weights
from .card import ModelCard
from .saved import SavedModel

SMALL_BYTES = 512 << 20
_DENOISERS = ("unet", "transformer", "transformer_2")


def with_copies(card: ModelCard, needs: Mapping[str, SavedModel | None], run: Path) -> ModelCard:
    """Copy a card's small dependencies to `run/parents`, and return the card linked to them.

    A model on the hub is pinned instead.
    """

    def kept(link: Link, name: str, nbytes: int, write: Callable[[Path], None]) -> Link:
        folder = run / "parents" / f"{name}_{(link.digest or '')[:8]}"
        if link.revision or nbytes > SMALL_BYTES:
            return link
        if not folder.is_dir():
            with files.appearing(folder) as unfinished:
                write(unfinished)
        return replace(link, copy=str(folder))

    if card.encoders and card.encoders.digest and not card.encoders.revision:
        source = folder_of(card.encoders)
        nbytes = sum(path.stat().st_size for path in encoder_files(source))
        link = kept(card.encoders, "encoders", nbytes, lambda to: copy_encoders(source, to))
        card = replace(card, encoders=link)
    card = with_tokenizer_in(card, run / "parents")
    for name, saved in needs.items():
        if saved and (link := getattr(card, name)):
            copied: dict[str, Any] = {
                name: kept(link, name, saved.nbytes, partial(copy_model, saved))
            }
            card = replace(card, **copied)
    return card


def with_tokenizer_in(card: ModelCard, parent: Path) -> ModelCard:
    """Copy a card's tokenizer, even from the hub, where it comes with its backbone's weights."""
    if not card.tokenizer:
        return card
    if not (folder := parent / "tokenizer").is_dir():
        with files.appearing(folder) as unfinished:
            load_tokenizer(card.tokenizer).save_pretrained(unfinished)
    return replace(card, tokenizer=replace(card.tokenizer, copy=str(folder)))


def with_encoders_in(card: ModelCard, export: Path) -> ModelCard:
    if not card.encoders:
        return card
    copy_encoders(folder_of(card.encoders), export / "encoders")
    return replace(card, encoders=replace(card.encoders, copy=str(export / "encoders")))


def copy_model(base: SavedModel, folder: Path) -> None:
    """Copy a model's own weights. Adapters stay apart from their base, so an export has them."""
    write_weights(base.stored(), folder / WEIGHTS)
    card = replace(base.card, checkpoint=str(folder / WEIGHTS), encoders=None, tokenizer=None)
    if card.base and base.base:
        copy_model(base.base, folder / "base")
        card = replace(card, base=replace(card.base, copy=str(folder / "base")))
    card.save(folder / CARD)


def encoder_files(source: Path, leave: Collection[str] = _DENOISERS) -> list[Path]:
    """A text encoder's files, or a pipeline's without its denoiser."""
    folders, loose = [source], []
    if (source / model_folders.INDEX).is_file():
        folders = [source / name for name in model_folders.components(source) if name not in leave]
        loose = [source / model_folders.INDEX, *source.glob("README.md"), *source.glob("LICENSE*")]
    for folder in filter(Path.is_dir, folders):
        loose += sorted(
            set(filter(Path.is_file, folder.iterdir())) - model_folders.spare_weights(folder)
        )
    return loose


def copy_encoders(source: Path, target: Path, leave: Collection[str] = _DENOISERS) -> None:
    """Copy the encoders' files. Weights that are stored as a variant become the default ones."""
    for path in encoder_files(source, leave):
        copy = target / path.relative_to(source)
        if path == model_folders.weights_in(path.parent) and (
            variant := model_folders.variant_of(path)
        ):
            copy = copy.with_name(path.name.replace(f".{variant}.", "."))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
