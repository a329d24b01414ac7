"""Lists of texts to speak, each with its id and its voice if it has them."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base import reading
from ...base.errors import UserError
from ..delimited import Expected
from ..prompts import SUFFIXES, Prompt, prompts_in
from ..rows import OtherTable, Row, column_name, columns_of, positive_number, tidy
from ..tables import KEY, read_rows

logger = logging.getLogger(__name__)

OPTIONS = ("voice", "voice_text", "language", "instruct", "duration", "speed")

_OTHER_NAMES = {  # of each column, in the lists of other tools
    "id": ("utt", "utt_id", "utterance_id", KEY),
    "text": ("target_text", "gen_text", "infer_text", "sentence", "prompt", "caption"),
    "voice": ("ref_audio", "ref_wav", "reference_audio", "prompt_wav", "prompt_audio"),
    "voice_text": ("ref_text", "reference_text", "prompt_text", "voice's_text"),
    "language": ("language_id",),
}
_TEXTS = ("text", *_OTHER_NAMES["text"])
_SEED_TTS = ("id", "voice_text", "voice", "text", "real_recording")
_BY_WIDTH = {2: ("id", "text"), 4: _SEED_TTS[:4], 5: _SEED_TTS}
_LINES = (".txt", ".lst")
_TITLE_LINES = 20  # above a header, at most


def read_speech_list(path: Path, used: Collection[str] | None = OPTIONS) -> list[Prompt]:
    """Read texts to speak. Their cells go by our names, and a voice is the path of its file."""
    if path.suffix.lower() not in (suffixes := (*SUFFIXES, ".lst")):
        raise UserError(f"{path} is not a list of texts, which ends in {', '.join(suffixes)}.")
    rows = _renamed(_rows(path))
    if rows and "text" not in (columns := columns_of(rows)):
        raise OtherTable(path, f"needs the column text. It has: {', '.join(columns)}")
    used = None if used is None else (*used, "id")
    prompts = prompts_in(path, rows, "text", used, cut_flags=False)
    return [replace(each, cells=each.cells | _checked(each, path.parent)) for each in prompts]


def _rows(path: Path) -> list[Row]:
    suffix, expected = path.suffix.lower(), Expected(_TEXTS, literal_quotes=True)
    if suffix not in (*_LINES, ".csv", ".tsv"):
        return read_rows(path, expected)
    lines = list(reading.filled_lines(path))
    filled = [(where, line) for where, line in lines if not line.startswith("# ")]
    top = [line for _, line in filled[:_TITLE_LINES]]
    delimiter = next((d for d in "|\t" if 2 * sum(d in line for line in top) > len(top)), None)
    if delimiter is None and suffix in _LINES:
        return [(where, {"text": line}) for where, line in lines]
    cells = (cell.strip('" ') for line in top for cell in line.split(delimiter))
    if delimiter is None or any(column_name(cell) in _TEXTS for cell in cells):
        return read_rows(path, expected)
    rows = [(where, _seed_tts_row(where, line, delimiter)) for where, line in filled]
    if "voice" in rows[0][1]:
        logger.info(
            "%s has no header, so its columns are seed-tts's: id, voice's text, voice, text. The "
            "first text to speak is %.60r.",
            *(path, rows[0][1]["text"]),
        )
    return rows


def _seed_tts_row(where: str, line: str, delimiter: str) -> dict[str, Any]:
    cells = line.rstrip(delimiter).split(delimiter)
    if len(cells) not in _BY_WIDTH:
        raise UserError(
            f"{where} has {len(cells)} column(s). With no header, a line is "
            "id|voice's text|voice|text, or id|text."
        )
    return dict(zip(_BY_WIDTH[len(cells)], cells, strict=True))


def _renamed(rows: list[Row]) -> list[Row]:
    columns, ours = columns_of(rows), dict[str, str]()
    for name, others in _OTHER_NAMES.items():
        ours[next((each for each in (name, *others) if each in columns), name)] = name
    return [(where, {ours.get(key, key): cell for key, cell in row.items()}) for where, row in rows]


def _checked(prompt: Prompt, folder: Path) -> dict[str, Any]:
    """A row's id and options as the values that they stand for. An empty cell is None."""
    values: dict[str, Any] = {}
    for name in ("id", *OPTIONS):
        cell = prompt.cells.get(name)
        if isinstance(cell, list | dict | bool):
            raise UserError(f"{prompt.where}: {name} must be a text or a number, not {cell!r:.60}.")
        if cell is None or not (text := str(cell).strip()):
            values[name] = None
        elif name == "voice":
            values[name] = _voice(text, folder, prompt.where)
        elif name in ("duration", "speed"):
            values[name] = positive_number(text, name, prompt.where)
        else:
            values[name] = tidy(text)
    return values


def _voice(text: str, folder: Path, where: str) -> Path:
    paths = [folder / Path(each).expanduser() for each in (text, text.replace("\\", "/"))]
    if found := next(filter(Path.is_file, paths), None):
        return found
    raise UserError(f"{where}: found no voice {paths[0]}. Paths start at the list's folder.")
