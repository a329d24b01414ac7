"""`resume_from`: a new run that begins as a copy of another's training state."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from ..base import files
from ..base.errors import UserError
from ..base.layout import CARD, HISTORY, METRICS, RECORD, WEIGHTS, saved_steps, step_folder
from ..cards.card import ModelCard
from ..cards.references import path_of, resolve
from ..config.schema import RunConfig
from ..engine.checkpoints import MANIFEST, is_pruned, partial, read_counters


@dataclass(frozen=True)
class Source:
    run: Path
    step: int


def find_source(cfg: RunConfig) -> Source:
    """Find the checkpoint that `resume_from` names. For a run that is its last, not its best."""
    assert cfg.resume_from
    saved = resolve(cfg.resume_from)
    run = saved.weights.parent.parent.parent
    steps = saved_steps(run) if saved_steps(path_of(cfg.resume_from)) else []
    source = Source(run, steps[-1] if steps else saved.card.step)
    if not all(
        p.exists() for p in (source.run / RECORD, step_folder(source.run, source.step) / MANIFEST)
    ):
        raise UserError(
            f"resume_from={cfg.resume_from} is not part of a run's folder with its training state. "
            "To start from its weights alone, use continue_from."
        )
    if is_pruned(step_folder(source.run, source.step)):
        raise UserError(
            f"resume_from={cfg.resume_from} has no training state, since `stillhouse prune` "
            "deleted it. To start from its weights alone, use continue_from."
        )
    if saved.card.solver != cfg.solver:
        raise UserError(
            f"resume_from={cfg.resume_from} was trained by solver={saved.card.solver}, not "
            f"solver={cfg.solver}. To start from its weights alone, use continue_from."
        )
    if source.step >= cfg.optim.total_updates:
        raise UserError(
            f"resume_from={cfg.resume_from} has made {source.step} updates, and this run would end "
            f"at {cfg.optim.total_updates}. Raise optim.epochs or optim.max_updates: they count "
            "from the first run's start."
        )
    return source


def copy_state(source: Source, run: Path, card: ModelCard) -> None:
    """Copy the logs, then atomically the checkpoint to go on from and the best before it."""
    for name in (HISTORY, METRICS):
        if (source.run / name).exists():
            with files.replacing(run / name) as unfinished:
                shutil.copyfile(source.run / name, unfinished)
    best = resolve(source.run).card.step if (source.run / CARD).exists() else source.step
    staging = partial(run / "checkpoints")
    shutil.rmtree(staging, ignore_errors=True)
    for step in {min(best, source.step), source.step}:
        folder = step_folder(source.run, step)
        copy = shutil.copytree(folder, staging / folder.name)
        card.write(copy, copy / WEIGHTS, step, read_counters(copy)["ema"], {})  # with our own links
    shutil.rmtree(run / "checkpoints", ignore_errors=True)  # it holds no step yet
    staging.rename(run / "checkpoints")
