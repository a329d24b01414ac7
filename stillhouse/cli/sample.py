"""`stillhouse sample`."""

import math
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..pipelines.images import load
from ..pipelines.pictures import tile


def write_samples(
    ref: str,
    prompts: list[str],
    count: int,
    output: Path,
    loading: dict[str, Any],
    sampling: dict[str, Any],
) -> None:
    if output.suffix.lower() != ".png":
        raise UserError(f"This model makes images, so {output} must end in .png.")
    pipe = load(ref, **loading)
    if bool(prompts) == (pipe.model.takes == "nothing"):
        raise UserError(
            "This model is unconditional: leave --prompt out." if prompts else "Give a --prompt."
        )
    images = pipe.generate([p for p in prompts for _ in range(count)] or count, **sampling)
    output.parent.mkdir(parents=True, exist_ok=True)
    tile(images, columns=math.ceil(math.sqrt(len(images)))).save(output, "PNG")
    print(output)
