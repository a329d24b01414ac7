"""Warns of LoRA files in a pipeline's folder, which naming the folder does not load."""

import logging
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..base import model_folders
from ..data.skips import some_of
from ..models.weights import PICKLED
from .saved import SavedModel

logger = logging.getLogger(__name__)


def warn_of_stray_loras(saved: SavedModel, remedy: str, used: Path | None = None) -> None:
    """Warn of each LoRA in a model's pipeline that is neither the model's own nor `used`."""
    above = saved.weights.parents[:2]
    if not (
        folder := next((each for each in above if (each / model_folders.INDEX).is_file()), None)
    ):
        return
    taken = {path.resolve() for path in (*model_folders.shards_of(saved.weights), used) if path}
    found = sorted([*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")])
    if stray := [p.relative_to(folder) for p in found if p.resolve() not in taken and _is_lora(p)]:
        logger.warning(
            "%s holds a LoRA that is not applied: %s. %s", folder, some_of(stray), remedy
        )


def _is_lora(path: Path) -> bool:
    if path.suffix.lower() == ".safetensors":
        with suppress(OSError, SafetensorError), safe_open(path, framework="pt") as file:
            return any("lora" in name for name in file.keys())  # noqa: SIM118
    return path.suffix.lower() in (".safetensors", *PICKLED) and "lora" in path.name.lower()
