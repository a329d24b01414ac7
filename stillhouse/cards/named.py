"""Finds cards by name: those added in Python, then the files in `$STILLHOUSE_HOME/cards`."""

from pathlib import Path

from ..base import files, reading
from ..base.errors import UserError
from .card import ModelCard

ADDED: dict[str, ModelCard] = {}


def card_files() -> dict[str, list[Path]]:
    """The card files by their `name`, or by the file's stem if it has none or is unreadable."""
    home, found = files.home_dir(), dict[str, list[Path]]()
    for path in files.yaml_files(home / "cards") if home else ():
        try:
            name = str(reading.read_yaml(path)["name"])
        except (UserError, KeyError, TypeError):
            name = path.stem  # whoever asks for it is told what is wrong
        found.setdefault(name, []).append(path)
    return found


def find_card(name: str) -> ModelCard | Path | None:
    if name in ADDED:
        return ADDED[name]
    paths = card_files().get(name, [])
    if len(paths) > 1:
        raise UserError(f"The cards {paths[0]} and {paths[1]} are both named {name!r}. Rename one.")
    return paths[0] if paths else None
