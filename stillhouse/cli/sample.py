"""`stillhouse sample`."""

import math
from pathlib import Path

from ..base.errors import UserError
from ..pipelines.images import load
from ..pipelines.pictures import tile


def write_samples(
    ref: str,
    prompts: list[str],
    output: Path,
    seed: int,
    steps: int | None,
    guidance: float | None,
    step: int | None,
    device: str,
) -> None:
    if output.suffix.lower() != ".png":
        raise UserError(f"This model makes images, so {output} must end in .png.")
    images = load(ref, step, device).generate(prompts, seed, steps, guidance)
    output.parent.mkdir(parents=True, exist_ok=True)
    tile(images, columns=math.ceil(math.sqrt(len(images)))).save(output, "PNG")
    print(output)
