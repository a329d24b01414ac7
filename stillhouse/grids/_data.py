"""The user's data, for grids at published sizes."""

import os

from ..base.errors import UserError


def prepared(variable: str, kind: str) -> dict[str, str]:
    """The override for the folder that an environment variable names."""
    if not (folder := os.environ.get(variable)):
        raise UserError(f"Set {variable} to a folder from `stillhouse prepare {kind}`.")
    return {"datasource.train": folder}
