"""Warns of guiding a model that was trained without dropping its condition."""

import logging
from contextlib import suppress
from pathlib import Path

from ..base import reading
from ..base.errors import UserError
from ..base.layout import CHECKPOINTS, RECORD, RENDERED
from ..base.schema import Guidance
from .card import ModelCard

logger = logging.getLogger(__name__)


def warn_if_unguidable(card: ModelCard, name: str, key: str, guidance: Guidance) -> None:
    """Warn if `key=guidance` relies on a prediction that the model `name` was not trained for."""
    if guidance == 1 or not _kept_every_condition(card):
        return
    if card.family.empty(card.model_config).embedded_guidance is not None:
        return
    logger.warning(
        "%s=%s needs an unconditional prediction, and %s was trained with flow.cond_dropout=0, so "
        "%s. Set %s=1, or train that model with flow.cond_dropout=0.1.",
        *(key, guidance if isinstance(guidance, tuple) else f"{guidance:g}", name),
        "it has at most that of the model it started from" if card.parents else "it has none",
        key,
    )


def _kept_every_condition(card: ModelCard) -> bool:
    if card.trained_unconditional is not None:
        return not card.trained_unconditional
    steps = Path(card.checkpoint).parent.parent
    if steps.name in (CHECKPOINTS, RENDERED):  # an older card does not say, but its run does
        with suppress(UserError, OSError, KeyError, TypeError):
            config = reading.read_json(steps.parent / RECORD)["config"]
            return bool(config["flow.cond_dropout"] == 0)
    return False
