"""From the ways to name a model to its card and weights."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..base import files
from ..base.errors import UserError, nearest
from ..base.layout import CARD, saved_steps, step_folder
from .cards import ModelCard, Parent, read_card

Reference = str | os.PathLike[str]
SIG = "//sig/"


@dataclass(frozen=True)
class SavedModel:
    reference: str
    card: ModelCard
    weights: Path

    def pin(self) -> Parent:
        return Parent(self.reference, self.card.step, files.sha256(self.weights))


def locate(reference: Reference) -> Path:
    """The existing file or folder that a reference names."""
    text = os.fspath(reference)
    is_sig = text.startswith(SIG)
    runs = files.outputs_dir() / "xps"
    path = runs / text.removeprefix(SIG) if is_sig else Path(text).expanduser().absolute()
    if text and path.exists():
        return path
    guess = nearest(path.name, (sibling.name for sibling in path.parent.glob("*")))
    if guess:
        guess = SIG + guess if is_sig else str(Path(text).with_name(guess))
    elif text and (runs / text).is_dir():
        guess = SIG + text
    guess = guess or nearest(text, ["auto"])
    raise UserError(
        f"Found no model {text!r}: {path} does not exist."
        + (f" Did you mean {guess!r}?" if guess else "")
        + "\nName a run's folder, a checkpoints/step_N folder, its weights file, a card's YAML "
        "file, or //sig/SIGNATURE."
    )


def resolve(reference: Reference, step: int | None = None) -> SavedModel:
    """A run's folder means the checkpoint that its card names, unless `step` picks another."""
    path = locate(reference)
    steps = saved_steps(path)
    if step is not None and steps:
        if step not in steps:
            raise UserError(f"{path} has no checkpoint at step {step}. It has the steps {steps}.")
        path = step_folder(path, step)

    weights = None
    if path.is_dir():
        card_path = path / CARD
    elif path.suffix.lower() in (".yaml", ".yml"):
        card_path = path
    else:
        card_path, weights = path.with_name(CARD), path
    if not card_path.is_file():
        hint = f"Name a checkpoint, such as {step_folder(path, steps[-1])}." if steps else ""
        raise UserError(
            f"Found no {CARD} in {card_path.parent}. "
            + (hint or "A run has one from its first checkpoint on.")
        )
    card = read_card(card_path)
    if step is not None and step != card.step:
        raise UserError(f"{path} holds step {card.step}, not {step}. Name the run's folder.")
    weights = weights or card_path.parent / card.checkpoint
    if not weights.is_file():
        raise UserError(f"{card_path} names the weights {weights}, which do not exist.")
    return SavedModel(os.fspath(reference), card, weights)
