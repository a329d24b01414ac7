"""Checks a LoRA that `stillhouse export` wrote against the model that it is about to change."""

import logging
from contextlib import suppress
from pathlib import Path

from ..base import model_folders
from ..base.errors import UserError
from ..base.layout import CARD
from ..sampling.samplers import FewStepSampler
from .card import ModelCard
from .references import read_card
from .saved import SavedModel

logger = logging.getLogger(__name__)


def check_exported_lora(saved: SavedModel, path: Path) -> None:
    """Refuse a LoRA that the model already has, and warn if a student's loses its sampler."""
    ours, theirs = saved.card, _card_of(path)
    same_file = ours.lora and any(map(path.samefile, model_folders.shards_of(saved.weights)))
    if same_file or (theirs and theirs.solver and theirs.name == ours.name):
        raise UserError(f"{path} is this model's own LoRA, which would apply twice. Leave it out.")
    is_student = theirs and isinstance(theirs.build_sampler(), FewStepSampler)
    if theirs and is_student and theirs.sampler != ours.sampler:
        logger.warning(
            "%s is a few-step student's LoRA, and is sampled here with the steps and guidance of "
            "%s. For its own, name %s as the model.",
            *(path, saved.reference, path.parent),
        )


def _card_of(path: Path) -> ModelCard | None:
    """The card beside a LoRA file, if it describes that file."""
    with suppress(UserError, OSError):
        card = read_card(path.with_name(CARD))
        if card.lora and any(map(path.samefile, model_folders.shards_of(Path(card.checkpoint)))):
            return card
    return None
