"""Where the two experts of one model keep their weights: each has files of its own."""

import logging
import re
from pathlib import Path
from typing import Literal

logger = logging.getLogger(__name__)

Expert = Literal["high", "low"]  # by the noise levels that it serves
EXPERTS: tuple[Expert, ...] = ("high", "low")
PARTS: dict[Expert, str] = {"high": "transformer", "low": "transformer_2"}  # of a pipeline
LORA_FILES: dict[Expert, str] = {
    "high": "pytorch_lora_weights.safetensors",
    "low": "pytorch_lora_weights_2.safetensors",
}

# As in `low_noise_model`, `style-HIGH` or `styleLowNoise`, but not in `flow` or `highway`.
_WORD = re.compile(r"(?<![A-Za-z])(high|low|HIGH|LOW)(?=noise|NOISE|[^a-z]|$)|(High|Low)(?![a-z])")


def by_expert(path: Path) -> dict[Expert, Path]:
    """Tell by its name which expert a user's file is for, and find the other's beside it.

    A name that does not tell means the high-noise expert, as in diffusers.
    """
    names = LORA_FILES if path.name in LORA_FILES.values() else _names_like(path.name)
    found = {e: path.with_name(name) for e, name in names.items() if path.with_name(name).is_file()}
    if len(found) == 1:
        logger.warning(
            "%s changes the %s-noise expert alone. To change both, keep two files side by side "
            "whose names differ only in `high` and `low`.",
            *(path, *found),
        )
    elif names is not LORA_FILES:
        logger.warning("The high-noise expert takes %s, and the low-noise one %s.", *found.values())
    return found


def _names_like(name: str) -> dict[Expert, str]:
    words = list(_WORD.finditer(name))
    if not words:
        return {"high": name}
    word = words[-1]
    case = str.upper if word[0].isupper() else str.title if word[0].istitle() else str.lower
    return {e: name[: word.start()] + case(e) + name[word.end() :] for e in EXPERTS}
