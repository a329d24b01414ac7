"""Compares a run with the record of what it began with, and keeps that record."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..base import hub
from ..base.errors import UserError
from ..base.layout import DONE, saved_steps
from ..builders.context import TrainingSetup, fingerprint
from ..builders.solvers import context_of
from ..cards.card import ModelCard, Parent
from ..cards.dependency_copies import with_copies
from ..cards.references import resolve_pinned
from ..cards.saved import SavedModel
from ..config.compose import EXECUTION_KEYS, Composed, matches
from ..config.schema import RunConfig
from ..config.solvers import plugins_of
from ..data.batch import Dataset
from . import record
from .extend import copy_state, find_source

logger = logging.getLogger(__name__)


def earlier_record(cfg: RunConfig, folder: Path) -> record.Record | None:
    """What this run began with, or else the run that it extends."""
    if not saved_steps(folder):
        if not cfg.resume_from:
            return None
        folder = find_source(cfg).run
    return record.read_record(folder)


def resolved(reference: str, pin: Parent | None = None) -> SavedModel | None:
    try:
        return resolve_pinned(reference, pin)
    except UserError:
        return None


def _record(
    run: Composed, datasets: Mapping[str, Dataset], parents: dict[str, Parent], family: str
) -> record.Record:
    code = (record.code_fingerprint(*plugins_of(run.cfg, family).values()),)
    return record.Record(
        config=run.experiment_keys,
        data=fingerprint(datasets) or "",
        parents=parents,
        code=code,
        settings={k: v for k, v in run.delta.items() if not matches(k, EXECUTION_KEYS)},
    )


def _compare(run: Composed, now: record.Record, folder: Path) -> record.Record:
    then = record.with_later_keys(record.read_record(folder), now)
    changes = record.changed_keys(then.config, now.config) + record.changed_inputs(then, now)
    record.refuse(changes, folder, run.cfg.allow_changes)
    record.warn_if_code_changed(folder, then, now)
    return then


def check_finished(run: Composed, folder: Path) -> None:
    """Check that a finished run is still what its config means, before it is reused."""
    run = record.as_begun(run, then := record.read_record(folder))
    with hub.pinning(record.commits_of(then)):
        parents = {
            key: saved.pin()
            for key, pin in then.parents.items()
            if "." not in key and (saved := resolved(pin.reference, pin))
        }
    data, family = context_of(run.cfg).data_of(run.cfg), then.model.get("model_family", "")
    _compare(run, _record(run, data, parents, family), folder)


def reconcile(
    run: Composed, parts: TrainingSetup, folder: Path, commits: dict[str, str]
) -> ModelCard:
    """Check the run against what it began with, or against the run that it extends."""
    card = parts.card if run.cfg.execute_only else with_copies(parts.card, parts.needs, folder)
    now = _record(run, parts.datasets, card.parents, card.model_family)
    now = replace(now, model=card.stored_in(folder), best_by=parts.solver.best_by, commits=commits)
    if saved_steps(folder):
        then = _compare(run, now, folder)
        same = then.config == now.config and not record.changed_inputs(then, now)
        finished = same and (folder / DONE).exists()
        if not (finished or run.cfg.execute_only):
            record.following(then, now).write(folder)
    elif run.cfg.resume_from:
        source = find_source(run.cfg)
        then = record.with_later_keys(record.read_record(source.run), now)
        # With another sampler, the best checkpoint so far would keep a score that is not its own.
        samplers = ({"the sampler": each.model["sampler"]} for each in (then, now))
        changes = record.changed_inputs(then, now) + record.changed_keys(*samplers)
        record.refuse(changes, source.run, run.cfg.allow_changes)
        record.warn_if_code_changed(source.run, then, now)
        differences = "; ".join(record.changed_keys(then.config, now.config))
        logger.info("Extending %s from step %d. %s", source.run.name, source.step, differences)
        record.following(then, now).write(folder)
        copy_state(source, folder, card)
    else:
        now.write(folder)
    return card
