"""Opening the safetensors files of stored data."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..base.errors import UserError


def open_shard(path: Path, maker: str = "`stillhouse prepare`") -> Any:
    try:
        return safe_open(path, framework="pt")
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path}: {error}. Delete it, and run {maker} again.") from None
