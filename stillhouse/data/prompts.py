"""Lists of prompts: to render, or to distil on without any video."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..base import reading
from ..base.errors import UserError
from . import tables
from .batch import Dataset, Rows

logger = logging.getLogger(__name__)

SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".tsv")
_CAPTIONS = ("caption", "prompt", "text", "description")
_SETTINGS = ("height", "width", "num_frames", "num_inference_steps")


@dataclass(frozen=True)
class Prompt:
    """A caption, with its own rendering settings if its row has any."""

    caption: str
    where: str
    height: int | None = None
    width: int | None = None
    num_frames: int | None = None
    num_inference_steps: int | None = None


def read_prompts(path: Path) -> list[Prompt]:
    """Read prompts from a text file with one to a line, or a table with a caption column."""
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} is not a list of prompts, which ends in {', '.join(SUFFIXES)}.")
    rows: list[tables.Row]
    if path.suffix.lower() == ".txt":
        rows = [
            (w, {"caption": line}) for w, line in reading.filled_lines(path) if tables.tidy(line)
        ]
    else:
        rows = tables.read_rows(path, _CAPTIONS, least_columns=1)
    if not rows:
        raise UserError(f"Found no prompt in {path}.")
    columns = tables.columns_of(rows)
    column = tables.column(path, columns, _CAPTIONS)
    used = (column, *_SETTINGS)
    if unused := [c for c in columns if c not in used and any(row.get(c) for _, row in rows)]:
        logger.warning("In %s, these go unused: %s.", path, ", ".join(unused))
    prompts = []
    for where, row in rows:
        if isinstance(caption := row.get(column), str) and not tables.tidy(caption):
            logger.warning("Skipped %s: its %s is empty.", where, column)
            continue
        if not isinstance(caption, str):
            raise UserError(f"{where}: {column} must be a text, not {caption!r:.60}.")
        settings = (_count(row.get(name), name, where) for name in _SETTINGS)
        prompts.append(Prompt(tables.tidy(caption), where, *settings))
    if not prompts:
        raise UserError(f"Found no prompt in {path}.")
    return prompts


def _count(value: Any, name: str, where: str) -> int | None:
    if value is None or not (text := str(value).strip()):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,8}(\.0*)?", text):
        raise UserError(f"{where}: {name} must be a whole number of at least 1, not {value!r:.60}.")
    return int(float(text))


class PromptList(Dataset):
    shape = ()
    has_samples = False
    captioned = True

    def __init__(self, path: Path) -> None:
        self.texts = [prompt.caption for prompt in read_captions(path)]

    def __len__(self) -> int:
        return len(self.texts)

    def read(self, indices: list[int]) -> Rows:
        return Rows(torch.empty(len(indices), 0), self.captions(indices))

    def captions(self, indices: list[int]) -> list[str]:
        return [self.texts[index] for index in indices]

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(self.texts).encode()).hexdigest()


def read_captions(path: Path) -> list[Prompt]:
    """Read prompts for training, which has one size, and warn if they set sizes or steps."""
    prompts = read_prompts(path)
    if any(prompt != Prompt(prompt.caption, prompt.where) for prompt in prompts):
        logger.warning("The sizes and steps in %s apply to rendering, and not to training.", path)
    return prompts
