"""Checkpoint folders that appear whole or not at all, and say when they are damaged."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from ..base import files, reading
from ..base.errors import UserError
from ..base.layout import CARD, COUNTERS, RENDERED, WEIGHTS, saved_steps, step_folder, was_rendered
from .state import save_tensors
from .world import World

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
PRUNED_VERSION = 2  # the same, with `pruned` in its manifest and no training state
MANIFEST = "manifest.json"  # the format's version, and each file's SHA-256
TENSORS = "state"


@dataclass(frozen=True)
class Snapshot:
    """A copy of the training state on the CPU, which training can no longer change."""

    step: int
    tensors: Mapping[str, Tensor]
    counters: str  # JSON
    weights: dict[str, Tensor]  # for inference: whole, and on rank 0 only
    write_card: Callable[[Path], None]


class Checkpoints:
    """The checkpoints of one run. All ranks call `save` and `latest_sound` together."""

    def __init__(self, run: Path, world: World) -> None:
        self.run, self.world = run, world
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="checkpoint")
        self._pending: Future[float] | None = None

    def save(self, snapshot: Snapshot) -> None:
        """Begin to write a checkpoint in the background. Call `wait` before the next."""
        self._pending = self._thread.submit(self._write, snapshot)

    @property
    def just_finished(self) -> bool:
        return self._pending is not None and self._pending.done()

    def wait(self) -> float | None:
        """Wait for the pending save. Returns its seconds (None if none), or raises its error."""
        pending, self._pending = self._pending, None
        return pending.result() if pending else None

    def latest_sound(self) -> int | None:
        """The newest undamaged step, or None for a new run. Newer ones are set aside."""
        steps = self.world.on_main(self._sweep)
        damaged: dict[int, str] = {}
        for step in reversed(steps):
            problem = damage(step_folder(self.run, step), self.world)
            if problem is None:
                for bad, reason in damaged.items():
                    self.set_aside(bad, f"{reason}; falling back to step {step}")
                return step
            damaged[step] = problem
        if damaged:
            raise UserError(
                f"Every checkpoint in {self.run} is damaged ("
                + "; ".join(f"step_{step}: {reason}" for step, reason in damaged.items())
                + ").\nRestore one from a backup, or start afresh with `dora run --clear`."
            )
        return None

    def set_aside(self, step: int, reason: str) -> None:
        folder = step_folder(self.run, step)
        target = folder.with_name(f"damaged_{folder.name}")

        def move() -> None:
            shutil.rmtree(target, ignore_errors=True)
            folder.rename(target)
            logger.warning("%s is damaged: %s. It is kept as %s.", folder, reason, target.name)

        self.world.on_main(move)

    def prune(self, keep_last: int | None, keep: Collection[int], rendered: bool) -> None:
        """Delete old checkpoints. With `rendered`, steps with samples keep weights and card."""
        for step in saved_steps(self.run)[:-keep_last] if keep_last else ():
            if step not in keep:
                folder, kept = step_folder(self.run, step), step_folder(self.run, step, RENDERED)
                if rendered and was_rendered(self.run, step) and not kept.exists():
                    with files.appearing(kept) as copy:
                        for name in (WEIGHTS, CARD):
                            files.link_or_copy(folder / name, copy / name)
                shutil.rmtree(folder.rename(partial(folder)))  # never half gone under its name

    def _sweep(self) -> list[int]:
        for leftover in (self.run / "checkpoints").glob(".*.partial"):
            shutil.rmtree(leftover)
        return saved_steps(self.run)

    def _write(self, snapshot: Snapshot) -> float:
        began, world = time.monotonic(), self.world.for_storage()
        final = step_folder(self.run, snapshot.step)
        folder = partial(final)

        def write_the_rest() -> list[str]:
            save_file(snapshot.weights, folder / WEIGHTS)
            files.write_text(folder / COUNTERS, snapshot.counters)
            snapshot.write_card(folder)
            shutil.copymode(folder / COUNTERS, folder / WEIGHTS)  # safetensors ignores the umask
            paths = (p for p in folder.rglob("*") if p.is_file() and p.name != CARD)
            return sorted(str(path.relative_to(folder)) for path in paths)

        def commit(hashes: dict[str, str]) -> None:
            manifest = {"format_version": FORMAT_VERSION, "sha256": hashes}
            files.write_json(folder / MANIFEST, manifest)
            for path in (folder / WEIGHTS, folder / TENSORS, folder):
                files.sync(path)
            folder.rename(final)
            files.sync(final.parent)

        try:
            save_tensors(snapshot.tensors, folder / TENSORS, world)
            hashes = _hashes(folder, world.on_main(write_the_rest), world)
            world.on_main(lambda: commit(hashes))
        except (OSError, SafetensorError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            steps, free = saved_steps(self.run), shutil.disk_usage(self.run).free
            kept = f"The last good one, step_{steps[-1]}, is intact. " if steps else ""
            raise UserError(
                f"Could not write the checkpoint {final}: {error}\n{kept}The disk may be full "
                f"({free / 1e6:.1f} MB free): make space, then run the same command to resume."
            ) from None
        return time.monotonic() - began


def partial(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.partial")


def staged(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def read_counters(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / COUNTERS).read_bytes()))


def damage(folder: Path, world: World) -> str | None:
    """What is wrong with a checkpoint, if anything. A newer format is an error, not damage."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        manifest["format_version"]
    except (OSError, ValueError, KeyError, TypeError):
        return f"{MANIFEST} is missing or unreadable"
    reading.check_version(folder / MANIFEST, manifest, PRUNED_VERSION)
    expected = manifest.get("sha256") or {}
    names = sorted({*expected, WEIGHTS, COUNTERS})
    for name in (*names, CARD):
        if not (folder / name).is_file():
            return f"{name} is missing"
    try:  # users may edit a card, so it has no checksum
        reading.read_yaml(folder / CARD)["checkpoint"]
    except (UserError, KeyError, TypeError):
        return f"{CARD} is unreadable"
    found = _hashes(folder, names, world)
    changed = [name for name in names if found[name] != expected.get(name)]
    return f"{changed[0]} fails its checksum" if changed else None


def is_pruned(folder: Path) -> bool:
    return bool(reading.read_json(folder / MANIFEST).get("pruned"))


def weights_are_sound(folder: Path) -> bool:
    try:
        expected = reading.read_json(folder / MANIFEST)["sha256"][WEIGHTS]
        return bool(files.sha256(folder / WEIGHTS) == expected)
    except (UserError, OSError, KeyError, TypeError):
        return False


def drop_state(folder: Path) -> None:
    """Delete a checkpoint's training state. The manifest changes first, so a kill does no harm."""
    manifest = reading.read_json(folder / MANIFEST)
    reading.check_version(folder / MANIFEST, manifest, PRUNED_VERSION)
    kept = {k: v for k, v in manifest["sha256"].items() if Path(k).parts[0] != TENSORS}
    files.write_json(
        folder / MANIFEST, {"format_version": PRUNED_VERSION, "pruned": True, "sha256": kept}
    )
    files.sync(folder)
    shutil.rmtree(folder / TENSORS)


def _hashes(folder: Path, names: list[str], world: World) -> dict[str, str]:
    mine = {name: files.sha256(folder / name) for name in names[world.rank :: world.size]}
    return dict(sorted(item for part in world.gather(mine) for item in part.items()))
