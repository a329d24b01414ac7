"""`stillhouse prune`: deletes the training state of finished runs."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ..base import files
from ..base.errors import UserError, nearest
from ..base.layout import ARGUMENTS, CHECKPOINTS, RECORD, saved_steps, step_folder
from ..base.links import SIG
from ..cards.references import path_of
from ..engine.checkpoints import TENSORS, drop_state, weights_are_sound
from ..launch.catalog import Entry, read_entry, run_folders, size_in_words, size_of
from ..launch.lock import RunLock

_REFUSALS = {
    "running": "it is running",
    "unfinished": "it is unfinished, and needs its checkpoints to resume",
    "evaluated": "it only scored a model, and has no training state",
    "not begun": "it has not begun",
}


def prune_runs(references: Sequence[str], confirmed: bool) -> None:
    runs = list(dict.fromkeys(map(_run_of, references)))
    # A run may have been named by its path in another of Dora's folders.
    parents = {(files.outputs_dir() / "xps").resolve(), *(run.parent for run in runs)}
    folders = set(runs).union(*map(run_folders, parents))
    entries = map(read_entry, sorted(folders))
    waiting = [entry for entry in entries if entry.state not in ("finished", "evaluated")]
    freed = sum(_prune(run, waiting, confirmed) for run in runs)
    if not freed:
        print("Nothing to free.")
    elif confirmed:
        print(f"Freed {size_in_words(freed)}.")
    else:
        print(
            f"This would free {size_in_words(freed)}; add --yes to do it. Weights, cards, scores, "
            "samples and reports stay, but resume_from cannot extend a pruned run."
        )


def _run_of(reference: str) -> Path:
    for path in (path_of(reference), path_of(SIG + reference)) if reference else ():
        if (path / RECORD).is_file() or (path / ARGUMENTS).is_file():
            return path.resolve()
    if (path := path_of(reference)).exists():
        above = next((folder for folder in path.parents if (folder / RECORD).is_file()), None)
        hint = f"Name the whole run, {above}." if above else "`stillhouse runs` lists the runs."
        raise UserError(f"{reference or 'An empty name'} is not a run's folder. {hint}")
    guess = nearest(path.name, (folder.name for folder in run_folders()))
    raise UserError(f"Found no run {reference!r}." + (f" Did you mean {SIG}{guess}?" * bool(guess)))


def _prune(run: Path, waiting: list[Entry], confirmed: bool) -> int:
    """Prune one run, or say what that would do. Returns the bytes."""
    lock, freed = RunLock(run), 0
    if reason := _refusal(run, waiting):
        print(f"{run.name}: left whole, as {reason}.")
        return 0
    with ExitStack() as stack:
        stack.callback(lock.release)
        if lock.is_held() or (confirmed and not lock.try_acquire()):
            print(f"{run.name}: left whole, as it is in use by {lock.holder()}.")
            return 0
        for checkpoint in (step_folder(run, step) for step in saved_steps(run)):
            if not _is_folder(state := checkpoint / TENSORS):
                continue
            nbytes, name = size_of(state), state.relative_to(run)
            if not weights_are_sound(checkpoint):
                verb = "left" if confirmed else "would leave"
                print(f"{run.name}: {verb} {name}, as the weights beside it are damaged.")
                continue
            if confirmed:
                drop_state(checkpoint)
            freed += _said(run, state, nbytes, confirmed)
        for pattern in (".*.partial", f"damaged_step_*/{TENSORS}"):
            for leftover in filter(_is_folder, sorted((run / CHECKPOINTS).glob(pattern))):
                nbytes = size_of(leftover)
                if confirmed:
                    shutil.rmtree(leftover)
                freed += _said(run, leftover, nbytes, confirmed)
    return freed


def _refusal(run: Path, waiting: list[Entry]) -> str | None:
    entry = read_entry(run)
    if entry.state != "finished":
        return _REFUSALS.get(entry.state, f"it is unreadable ({entry.fault.rstrip('.')})")
    for other in waiting:
        if any(_is_in(reference, run) for reference in other.parents):
            remedy = f". If you have given that up, delete {other.folder}"
            reason = f"the unfinished run {other.folder.name} depends on it"
            return reason + remedy * (other.state != "running")
    return None


def _is_in(reference: str, run: Path) -> bool:
    """Whether a reference names a run or its files. A relative path's start is not known."""
    whole = Path(reference).is_absolute() and path_of(reference).resolve().is_relative_to(run)
    return whole or run.name in Path(reference).parts


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _said(run: Path, path: Path, nbytes: int, deleted: bool) -> int:
    verb = "deleted" if deleted else "would delete"
    print(f"{run.name}: {verb} {path.relative_to(run)} ({size_in_words(nbytes)})")
    return nbytes
