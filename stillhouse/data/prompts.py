"""Lists of prompts: to render, or to distil on without any video."""

import hashlib
import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..base import reading
from ..base.errors import UserError
from .batch import Dataset, Rows
from .delimited import Expected
from .rows import OtherTable, Row, chosen_column, column_name, columns_of, is_total, tidy
from .skips import Skips
from .tables import KEY, read_rows

logger = logging.getLogger(__name__)

SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".tsv", ".parquet")
_CAPTIONS = (
    *("caption", "prompt", "text", "description", "prompts", "captions", "prompt_en"),
    *("caption_en", "prompt_text", "text_prompt", "english_prompt", "positive_prompt"),
)
# As in `a cat --w 512 --n blurry`. With one dash, or the one that a phone makes, a number follows.
_FLAGS = re.compile(r"(^|[ ,])(--[A-Za-z][\w-]*([ =].*)?|[-—][A-Za-z]{1,4} \d[\d.:]*( [-—].*)?)$")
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
    flags: str = field(default="", compare=False)  # another tool's, which were cut off its end
    typed: str = field(default="", compare=False)  # the caption as its file spells it
    cells: dict[str, Any] = field(default_factory=dict, compare=False)  # the rest of its row

    def value_of(self, column: str) -> Any:
        """What its row has in a column, or None."""
        return getattr(self, column) if column in _SETTINGS else self.cells.get(column)


def read_prompts(
    path: Path, column: str | None = None, used: Collection[str] | None = _SETTINGS
) -> list[Prompt]:
    """Read prompts from a text file with one to a line, or a table with a caption column.

    Other columns than those `used` get a warning. None means that all are used.
    """
    rows = _rows(path, column)
    columns = columns_of(rows)
    column = chosen_column(path, columns, column) if column else _caption_column(path, columns)
    return prompts_in(path, rows, column, used)


def prompts_in(
    path: Path, rows: list[Row], column: str, used: Collection[str] | None, cut_flags: bool = True
) -> list[Prompt]:
    """The prompts in one column of a file's rows."""
    skips, prompts = Skips(), []
    others = [] if used is None else [c for c in columns_of(rows) if c not in (column, KEY, *used)]
    if unused := [c for c in others if any(row.get(c) for _, row in rows)]:
        logger.warning("In %s, these go unused: %s.", path, ", ".join(unused))
    if len(rows) > 1 and is_total(rows[-1][1]):
        skips.add(rows.pop()[0], "it is a total, and no prompt")
    is_text = path.suffix.lower() == ".txt" and columns_of(rows) == [column]
    if is_text and len(rows) > 1 and column_name(rows[0][1][column]) in _CAPTIONS:
        skips.add(rows.pop(0)[0], "it is a header, and no prompt")
    for where, row in rows:
        if not isinstance(caption := row.get(column), str):
            raise UserError(f"{where}: {column} must be a text, not {caption!r:.60}.")
        if not (caption := tidy(caption)):
            skips.add(where, f"its {column} is empty")
            continue
        if is_text and caption.startswith("# "):
            skips.add(where, "it is a comment")
            continue
        flags = found[0] if cut_flags and (found := _FLAGS.search(caption)) else ""
        if flags == caption:
            raise UserError(f"{where} is a command's flags, and no prompt: {caption!r:.60}.")
        settings = {name: _count(row.get(name), name, where) for name in _SETTINGS}
        cells = {name: cell for name, cell in row.items() if name != column}
        caption, typed = caption.removesuffix(flags), row[column].strip()
        prompts.append(Prompt(caption, where, **settings, flags=flags, typed=typed, cells=cells))
    skips.report(None)
    if not prompts:
        raise UserError(f"Found no prompt in {path}.")
    if flagged := [prompt for prompt in prompts if prompt.flags]:
        logger.warning(
            "%d prompt(s) end in another tool's flags, which are cut off and not applied, such as "
            "%r in %s. A table's columns can set a prompt's %s.",
            *(len(flagged), flagged[0].flags.strip(), flagged[0].where, ", ".join(_SETTINGS)),
        )
    return prompts


def _rows(path: Path, column: str | None) -> list[Row]:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} is not a list of prompts, which ends in {', '.join(SUFFIXES)}.")
    rows: list[Row]
    if path.suffix.lower() == ".txt":
        rows = [(w, {"caption": line}) for w, line in reading.filled_lines(path) if tidy(line)]
    else:
        rows = read_rows(path, Expected((*_CAPTIONS, *[column_name(column)] * bool(column))))
    if not rows:
        raise UserError(f"Found no prompt in {path}.")
    return rows


def _caption_column(path: Path, columns: list[str]) -> str:
    like = [c for c in columns if re.search("prompt|caption", c) and "negative" not in c]
    if found := [name for name in _CAPTIONS if name in columns] or like * (len(like) == 1):
        return found[0]
    raise OtherTable(
        path, f"needs one of the columns {', '.join(_CAPTIONS[:4])}. It has: {', '.join(columns)}"
    )


def _count(value: Any, name: str, where: str) -> int | None:
    if value is None or not (text := str(value).strip()):
        return None
    if not re.fullmatch(r"[1-9]\d{0,8}(\.\d*)?([eE]\+?0?\d)?", text) or float(text) % 1:
        raise UserError(f"{where}: {name} must be a whole number of at least 1, not {value!r:.60}.")
    return int(float(text))


class PromptList(Dataset):
    shape = ()
    has_samples = False
    captioned = True

    def __init__(self, path: Path) -> None:
        prompts = read_captions(path)
        self.texts = [prompt.caption for prompt in prompts]
        typed = ascii([prompt.caption + prompt.flags for prompt in prompts])
        self._digest = hashlib.sha256(typed.encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.texts)

    def read(self, indices: list[int]) -> Rows:
        return Rows(torch.empty(len(indices), 0), self.captions(indices))

    def captions(self, indices: list[int]) -> list[str]:
        return [self.texts[index] for index in indices]

    def fingerprint(self) -> str:
        return self._digest


def read_captions(path: Path, column: str | None = None) -> list[Prompt]:
    """Read prompts for training, which has one size, and warn if they set sizes or steps."""
    prompts = read_prompts(path, column)
    if any(prompt != Prompt(prompt.caption, prompt.where) for prompt in prompts):
        logger.warning("The sizes and steps in %s apply to rendering, and not to training.", path)
    return prompts
