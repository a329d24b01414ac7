"""Keeps a command from writing over its own inputs, and says which other files it replaced."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..base.errors import UserError


@contextmanager
def writing(outputs: Sequence[Path], inputs: Iterable[Path]) -> Iterator[None]:
    """Guard a block that writes `outputs`. None may be one of `inputs`, by any name or link."""
    before = {path: found for path in outputs if (found := _identity(path))}
    for path in before:
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name a file to write.")
    taken = {found: path for path, found in before.items()}
    for source in inputs if taken else ():
        if (found := _identity(source)) and found in taken:
            raise UserError(
                f"Writing {taken[found]} would overwrite {source}, an input of this command. "
                "Choose another output."
            )
    try:
        yield
    finally:
        for path, found in before.items():
            if _identity(path) != found:
                print(f"Replaced {path}.", file=sys.stderr)


def _identity(path: Path) -> tuple[int, int] | None:
    """The device and the inode of the file that a path leads to, even through `new/..`."""
    try:
        status = Path(os.path.realpath(path.expanduser())).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
