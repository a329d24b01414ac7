"""Reads `key=value` arguments. Hydra's grammar applies, except where it would garble a path."""

import itertools
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from ..base import reading
from ..base.errors import UserError
from .audiocraft_hints import hint_for_key

GROUPS = ("solver", "dset", "model", "recipe")

# Their values are the user's own text: paths and names, never lists or numbers.
_TEXT_KEYS = (
    "teacher",
    "student",
    "critic",
    "continue_from",
    "resume_from",
    "compression_model_checkpoint",
)
TEXT_PATTERNS = (
    *_TEXT_KEYS,
    *(f"datasource.{key}" for key in ("kind", "train", "valid", "evaluate", "generate")),
    "metrics.*.model",
    "dataset*.external_metadata_source",
    "wandb.*",
    "score.model",
    "model.text_encoder",
    "model.pretrained",
    "negative_prompt",
    "generate.prompts_file",
)

_ELSEWHERE = {
    "dora": "Set STILLHOUSE_DIR to choose Dora's folder.",
    "slurm": "Use $STILLHOUSE_HOME/cluster.yaml, or a grid's launcher.slurm().",
    "hydra": "Put your own config files under $STILLHOUSE_HOME/config.",
}


def by_key(argv: Sequence[str]) -> dict[str, str]:
    """Map each overridden key to its last value. A `+` is ignored: the schema defines the keys."""
    overrides: dict[str, str] = {}
    for argument in argv:
        key, equals, text = argument.partition("=")
        key = key.strip().lstrip("+")
        if key.startswith("~"):
            raise UserError(f"{argument!r}: keys cannot be deleted. Try {key[1:]}=null.")
        if "/" in key and (advice := hint_for_key(key)):
            raise UserError(f"Unknown group {key!r}, which is AudioCraft's. {advice}")
        if not equals or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
            raise UserError(f"{argument!r} is not an override. Write key=value, such as seed=1.")
        if hint := _ELSEWHERE.get(key.partition(".")[0]):
            raise UserError(f"{key} cannot be set on the command line. {hint}")
        overrides.pop(key, None)
        overrides[key] = text
    return overrides


def value_of(key: str, text: str, is_list: bool) -> Any:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if any(fnmatchcase(key, pattern) for pattern in TEXT_PATTERNS) and not quoted:
        return None if text == "null" else text
    levels = itertools.accumulate((c in "[{") - (c in "]}") for c in text)
    if not quoted and max(levels, default=0) > reading.MAX_DEPTH:
        raise UserError(f"The value of {key} is nested more than {reading.MAX_DEPTH} deep.")
    if is_list and text != "null" and not text.startswith(("[", "${")):
        text = f"[{text}]"
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        try:
            return reading.parse_yaml(text, key)  # it takes letters outside ASCII, unlike Hydra
        except UserError:
            raise UserError(
                f"Cannot read the value of {key}={text}. Check its brackets and quotes."
            ) from None
    if override.is_sweep_override():
        raise UserError(f"{key}={text} is several values. One run takes one; sweep with a grid.")
    return override.value()


def written(value: Any) -> str:
    """The text that `value_of` reads back as `value`."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(written, value)) + "]"
    # In Hydra's quotes, backslashes are special only before a quote.
    text = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), str(value))
    return f"'{text}'"
