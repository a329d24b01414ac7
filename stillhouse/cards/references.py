"""Resolves each way of naming a model to its card and weights."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..base import files, hub, model_folders, reading
from ..base.errors import UserError, nearest
from ..base.layout import (
    CARD,
    CHECKPOINTS,
    COUNTERS,
    RECORD,
    RENDERED,
    WEIGHTS,
    saved_steps,
    step_folder,
)
from ..base.links import PRETRAINED, SIG, Link
from ..base.schema import merged, plain
from ..engine.history import best_step, entry_at, read_history
from ..models.audiocraft import read_export
from ..models.family import family_of_release
from ..sampling.scheduler import SchedulerSampler
from . import audiocraft, named
from .card import FORMAT_VERSION, ModelCard, Parent, parse_card, without_durations
from .pretrained import pretrained_card
from .saved import SavedModel
from .toys import TOY, toy_folder, toys

Reference = str | os.PathLike[str]


class _BrokenCard(UserError):
    pass


def resolve(reference: Reference | ModelCard, step: int | None = None) -> SavedModel:
    """Find the model that a reference names. For a run, that is its best step, or else `step`."""
    if isinstance(reference, ModelCard):
        saved = SavedModel(reference.name, reference, follow)
    else:
        saved = _find(os.fspath(reference), step)
    if step is not None and step != saved.card.step:
        run = saved.weights.parent.parent.parent
        if saved.weights.parent != step_folder(run, saved.card.step) or _is_checkpoint(reference):
            raise UserError(
                f"{saved.reference} holds step {saved.card.step}, not {step}. Name a run's folder."
            )
        saved = replace(saved, card=_card_at(run, step))
    if not saved.weights.is_file():
        raise UserError(f"{saved.reference} names the weights {saved.weights}, which do not exist.")
    return saved


def resolve_pinned(reference: str, pin: Parent | None) -> SavedModel:
    """Resolve a parent at its pinned step, if that is still there: it may have trained on."""
    if pin:
        with suppress(UserError):
            return resolve(reference, pin.step)
    return resolve(reference)


def _is_checkpoint(reference: Reference | ModelCard) -> bool:
    return not isinstance(reference, ModelCard) and CHECKPOINTS in Path(reference).parts[-3:-1]


def _find(text: str, step: int | None, revision: str | None = None) -> SavedModel:
    if text.startswith(PRETRAINED):
        return _released(text.removeprefix(PRETRAINED), revision)
    found = named.find_card(text)
    if isinstance(found, ModelCard):
        return SavedModel(text, found, follow)
    if not found and text.startswith(TOY) and text in toys():
        return _find(PRETRAINED + str(toy_folder(text)), step)
    path = found or locate(text)
    if _is_release(path):
        return _find(PRETRAINED + str(path), step)
    own_card = path.suffix.lower() in files.YAML_SUFFIXES and not saved_steps(path.parent)
    return SavedModel(text, _card_at(path, step), follow, source=str(path) if own_card else None)


def _is_release(path: Path) -> bool:
    """Whether a path holds another project's model, known or not, in place of one of ours."""
    if path.is_file():
        return not path.with_name(CARD).exists() and read_export(path) is not None
    if (path / CARD).exists():
        return (path / model_folders.INDEX).is_file()
    foreign = (
        (path / model_folders.INDEX).is_file()
        or model_folders.model_type(path)
        or audiocraft.file_in(path)
    )
    return bool(foreign or family_of_release(path))


def _released(name: str, revision: str | None) -> SavedModel:
    """Find a release: a folder, a hub id, or a file of AudioCraft's in either."""
    given, is_file = Path(name).expanduser(), hub.is_file(name)
    folder, commit = hub.locate(str(given.parent) if is_file else name, revision)
    home = PRETRAINED + (str(folder) if not commit else str(given.parent) if is_file else name)
    reference, file = f"{home}/{given.name}" if is_file else home, folder / given.name
    if not is_file:
        if (folder / CARD).is_file():
            return SavedModel(reference, read_card(folder / CARD), follow, commit, reference)
        if model_folders.weights_in(folder) or not (found := audiocraft.file_in(folder)):
            card = pretrained_card(name, folder, commit)
            return SavedModel(reference, card, follow, commit, reference)
        file = found
    if (export := read_export(file)) is None:
        raise UserError(f"{file} is not a file that AudioCraft exported. Name its model's folder.")
    if codec := audiocraft.released_codec(export):
        return _find(codec, None)
    card = audiocraft.audiocraft_card(
        export, Link(home, commit, license=model_folders.licence_of(folder))
    )
    return SavedModel(reference, card, follow, commit, reference)


def path_of(text: str) -> Path:
    if text.startswith(SIG):
        return files.outputs_dir() / "xps" / text.removeprefix(SIG)
    return Path(text).expanduser().absolute()


def locate(reference: Reference) -> Path:
    """The existing file or folder that a reference names."""
    text = os.fspath(reference)
    path, is_sig = path_of(text), text.startswith(SIG)
    if text and path.exists():
        return path
    names = [*named.ADDED, *named.card_files(), *toys()]
    guess = nearest(path.name, (sibling.name for sibling in path.parent.glob("*")))
    if guess:
        guess = SIG + guess if is_sig else str(Path(text).with_name(guess))
    elif text and path_of(SIG + text).is_dir():
        guess = SIG + text
    guess = (None if is_sig else nearest(text, ["auto", *names])) or guess
    raise UserError(
        f"Found no model {text!r}." + (f" Did you mean {guess!r}?" if guess else "")
        + f"\nTried the path {path}, which does not exist, and the registered cards "
        f"({', '.join(names[:10])}).\nA reference may be a card's name or YAML file, a run's or "
        f"an exported folder, a checkpoint, {SIG}SIGNATURE or {PRETRAINED}HUB_ID_OR_FOLDER."
    )  # fmt: skip


def _card_at(path: Path, step: int | None) -> ModelCard:
    steps = saved_steps(path)
    if steps and step is None and not (path / CARD).exists():
        step = _best_step(path)
    if steps and step is not None:
        if step not in (known := sorted({*steps, *saved_steps(path, RENDERED)})):
            raise UserError(f"{path} has no checkpoint at step {step}. It has the steps {known}.")
        path = step_folder(path, step, CHECKPOINTS if step in steps else RENDERED)
    if path.suffix.lower() in files.YAML_SUFFIXES and path.is_file():
        return read_card(path)
    folder = path if path.is_dir() else path.parent
    card = read_card(folder / CARD) if (folder / CARD).exists() else _recorded_card(folder)
    card = replace(card, scores=card.scores or _scores_at(folder.parent.parent, card.step))
    return card if path.is_dir() else replace(card, checkpoint=str(path))


def _best_step(run: Path) -> int:
    record = reading.read_json(run / RECORD) if (run / RECORD).exists() else {}
    return best_step(read_history(run), record.get("best_by"), saved_steps(run))


def _scores_at(run: Path, step: int) -> dict[str, dict[str, float | None]]:
    """A checkpoint's scores, from the history. Its own card was written before it had any."""
    steps = saved_steps(run) + saved_steps(run, RENDERED)
    if step not in steps or not (history := read_history(run)):
        return {}
    scores = {"valid": entry_at(history, step).get("valid", {})}
    if step == _best_step(run):
        scores["evaluate"] = history[-1].get("evaluate", {})
    return without_durations(scores)


def _recorded_card(checkpoint: Path) -> ModelCard:
    """Rebuild a checkpoint's lost card from what its run recorded when it began."""
    run = checkpoint.resolve().parent.parent
    step = next((s for s in saved_steps(run) if step_folder(run, s) == checkpoint.resolve()), None)
    if step is None or not (run / RECORD).is_file():
        raise UserError(
            f"Found no {CARD} in {checkpoint}, nor a run's {RECORD} above it. A run has a card "
            "from its first checkpoint on. For other weights, see stillhouse.create_model_card."
        )
    ema = (checkpoint / COUNTERS).exists() and reading.read_json(checkpoint / COUNTERS)["ema"]
    data = reading.read_json(run / RECORD)["model"]
    return parse_card(
        data | {"checkpoint": str(checkpoint / WEIGHTS), "step": step, "ema": ema}, run
    )


def read_card(path: Path) -> ModelCard:
    data = reading.read_yaml(path)
    if not isinstance(data, dict):
        raise UserError(f"The model card {path} is broken: it must be a section of keys.")
    data = {"format_version": FORMAT_VERSION, "name": path.stem} | data  # as people write them
    reading.check_version(path, data, FORMAT_VERSION)
    try:
        return complete_card(data, path.parent)
    except _BrokenCard:  # one that this leads to
        raise
    except UserError as error:
        raise _BrokenCard(f"The model card {path} is broken.\n{error}") from None
    except RecursionError:
        raise _BrokenCard(f"The model card {path} leads back to itself.") from None


def complete_card(data: Mapping[str, Any], folder: Path) -> ModelCard:
    """Parse a card. One with no architecture takes what it lacks from its `checkpoint`'s."""
    text = data.get("checkpoint")
    if not isinstance(text, str):
        return parse_card(data, folder)
    text = unquote(text.removeprefix("file://")) if text.startswith("file://") else text
    path = folder.absolute() / Path(text).expanduser()
    whole_model = text.startswith("//") or path.is_dir()
    described = "model_arch" in data or {"model_family", "model_config"} <= data.keys()
    if described and not whole_model:
        return parse_card({**data, "checkpoint": text}, folder)
    card = resolve(path if path.exists() and not text.startswith("//") else text).card
    own = {key: value for key, value in data.items() if key != "checkpoint"}
    other = plain(card) | {"sampler": _inherited_sampler(card, own)}
    for key in ("model_config", "sampler"):
        if isinstance(own.get(key), dict) and "sigmas" not in own[key].keys() - other[key].keys():
            own[key] = merged(other[key], own[key])
    whole = parse_card(other | own, folder)
    if whole.has_scheduler and isinstance(built := whole.build_sampler(), SchedulerSampler):
        inherited = other["sampler"].get("scheduler", {})
        built.check_keys(built.scheduler.keys() - inherited.keys() - {"_class_name"})
    return whole


def _inherited_sampler(card: ModelCard, own: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a card with the keys `own` takes from the sampler of its checkpoint."""

    def section(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
        return value if isinstance(value := parent.get(key), dict) else {}

    sampler = section(own, "sampler")
    # A `shift` is a setting of our own samplers, so it asks for one as their names do.
    method = sampler.get("method", "euler" if "shift" in sampler else None)
    if method not in (None, "scheduler"):
        return card.without_scheduler().sampler
    if not card.has_scheduler:
        dropped = ("shift", "round_levels") if method else ()
        return {key: value for key, value in card.sampler.items() if key not in dropped}
    # A network's config may hold its scheduler's too, and a change to that counts for both.
    before = section(card.model_config, "scheduler")
    after = section(section(own, "model_config"), "scheduler")
    changes = {key: value for key, value in after.items() if before.get(key) != value}
    return merged(card.sampler, {"scheduler": changes})


def follow(link: Link) -> SavedModel:
    """Find a card's LoRA base or codec, which must be the one that it was trained on."""
    if link.copy and Path(link.copy).is_dir():
        return resolve(link.copy)
    base = _find(link.reference, None, link.revision)
    if link.digest not in (None, base.sha256):
        raise UserError(f"{link.reference} has changed since this model was trained on it.")
    return base
