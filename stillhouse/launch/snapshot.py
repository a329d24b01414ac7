"""A copy of the code and the user's config and plug-ins for queued jobs, safe from later edits."""

import functools
import hashlib
import shutil
import tempfile
from pathlib import Path

from ..base import files
from ..base.files import PACKAGE


@functools.cache
def snapshot() -> Path:
    """A folder with `stillhouse/` and `home/`, named by its content. Uncommitted edits count."""
    codes, home = files.outputs_dir() / "codes", files.home_dir()
    codes.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=codes, prefix=".") as scratch:
        copy = Path(scratch) / "copy"
        litter = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(PACKAGE, copy / "stillhouse", ignore=litter)
        (copy / "home").mkdir()
        for name in ("config", "plugins"):
            if home and (home / name).is_dir():
                shutil.copytree(home / name, copy / "home" / name, ignore=litter)
        digest = hashlib.sha256()
        for path in sorted(path for path in copy.rglob("*") if path.is_file()):
            digest.update(f"{path.relative_to(copy)}:{files.sha256(path)}".encode())
        if home and (home / "cards").is_dir():  # linked, since cards name their weights relatively
            (copy / "home" / "cards").symlink_to(home / "cards")
            digest.update(bytes(home))
        target = codes / digest.hexdigest()[:12]
        try:
            copy.rename(target)
        except OSError:
            if not target.is_dir():  # otherwise an earlier submission made the same copy
                raise
    return target
