"""Checks a user's settings against the model that a run turned out to have."""

import logging
from collections.abc import Mapping
from typing import Any

from ..base.errors import UserError
from ..base.links import PRETRAINED
from ..base.schema import flatten, plain
from ..builders.context import TrainingSetup
from ..config.compose import Composed, compose, pretrained_recipe
from ..config.overrides import written
from ..config.schema import CODEC

logger = logging.getLogger(__name__)


def warn_of_small_settings(run: Composed, parts: TrainingSetup) -> None:
    """Warn if a model that descends from a release gets the settings of a small fresh one."""
    chosen = "recipe" in run.overrides or "recipe" in run.delta
    parents = parts.card.parents.items()
    released = any(PRETRAINED in parent.reference for key, parent in parents if CODEC not in key)
    name = pretrained_recipe(run.cfg.solver, run.delta["dset"])
    if not released or chosen or name in (None, run.recipe):
        return
    try:
        overrides = (f"{key}={text}" for key, text in run.overrides.items())
        ours, theirs = run.experiment_keys, compose([*overrides, f"recipe={name}"]).experiment_keys
    except UserError as error:
        changes = [f"It does not go with these overrides: {error}"]
    else:
        keys = (key for key, value in theirs.items() if ours.get(key) != value)
        changes = [f"{k}={written(theirs[k])} (now {written(ours.get(k))})" for k in keys]
    if changes:
        logger.warning(
            "This model comes from a pretrained one, and these settings are for a small fresh one. "
            "Did you mean recipe=%s? Add that, or recipe=none to keep them. The recipe:\n  %s",
            *(name, "\n  ".join(changes)),
        )


def check_model_overrides(run: Composed, parts: TrainingSetup, began: Mapping[str, Any]) -> None:
    """Refuse an override of the architecture, if a reference brings its own.

    A run may repeat what it `began` with, or what the run that it extends did.
    """
    if all(getattr(run.cfg, key) is None for key in run.cfg.REFERENCES if key != CODEC):
        return
    actual = run.cfg.fixed_by(parts.card.model_family, parts.card.model_config)
    for key, wanted in flatten(plain(run.cfg)).items():
        of_model = key.startswith("model.") and key != "model.pretrained"
        asked = key in run.overrides and (of_model or key in actual)
        asked = asked or ("model" in run.overrides and of_model and key in actual)
        if asked and wanted not in (None, actual.get(key), began.get(key)):
            raise UserError(
                f"{key}={wanted} would be ignored: this run takes that from the model it starts "
                f"from, which has {key.rpartition('.')[2]}={actual.get(key)}. Leave it out."
            )
