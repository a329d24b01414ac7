"""Finding a grid by name, among the shipped ones and the user's."""

import runpy
from pathlib import Path

from dora import Explorer

from ..base.errors import UserError, unknown
from ..base.files import PACKAGE, home_dir


def grid_files() -> dict[str, Path]:
    """The grids' files, by name. A grid of the user's takes the place of a shipped one."""
    home = home_dir()
    return {
        ".".join(path.relative_to(folder).with_suffix("").parts): path
        for folder in (PACKAGE / "grids", *([home / "grids"] if home else []))
        for path in sorted(folder.rglob("[!_.]*.py"))
    }


def find_explorer(name: str | None) -> Explorer:
    grids = grid_files()
    if name is None:
        raise UserError(f"Name a grid: {', '.join(grids)}")
    if name not in grids:
        raise unknown("grid", name, grids)
    explorer = runpy.run_path(str(grids[name])).get("explorer")
    if not isinstance(explorer, Explorer):
        raise UserError(
            f"{grids[name]} must define `explorer`, decorated with stillhouse.grids.Grid."
        )
    return explorer
