"""A frozen model's outputs, cached on disk for all runs that use that model."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..base.tensors import write_tensors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class DiskCache:
    """A cache with one atomically written file per entry, so processes may share it."""

    def __init__(self, root: Path, kind: str, maker: object) -> None:
        self.folder = root / f"{kind}_v{FORMAT_VERSION}_{_name(maker)}"

    def path(self, key: object) -> Path:
        name = _name(key)
        return self.folder / name[:2] / f"{name}.safetensors"

    def get(self, key: object, make: Callable[[], Tensor], rows: slice = slice(None)) -> Tensor:
        """Read only `rows` of an entry, on the CPU. A missing entry is made and stored first."""
        if (path := self.path(key)).exists():
            try:
                with safe_open(path, framework="pt") as file:
                    stored: Tensor = file.get_slice("value")[rows].clone()
                    return stored
            except (OSError, SafetensorError) as error:
                logger.warning("Cannot read %s (%s), so it is made again.", path, error)
        value = make().cpu().contiguous()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tensors({"value": value}, path, {"format_version": str(FORMAT_VERSION)})
        return value[rows]


def _name(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
