"""`stillhouse sample`."""

import math
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..pipelines.loading import load
from ..pipelines.movies import tiled_frames, write_mp4
from ..pipelines.pictures import tile
from ..pipelines.videos import VideoPipeline


def write_samples(
    ref: str,
    prompts: list[str],
    count: int,
    output: Path,
    loading: dict[str, Any],
    sampling: dict[str, Any],
) -> None:
    if output.suffix.lower() not in (".png", ".mp4"):
        raise UserError(f"{output} must end in .png, for images, or in .mp4, for videos.")
    pipe = load(ref, **loading)
    made, suffix = ("videos", ".mp4") if isinstance(pipe, VideoPipeline) else ("images", ".png")
    if output.suffix.lower() != suffix:
        raise UserError(f"This model makes {made}, so {output} must end in {suffix}.")
    if bool(prompts) == (pipe.model.takes == "nothing"):
        raise UserError(
            "This model is unconditional: leave --prompt out." if prompts else "Give a --prompt."
        )
    given = {key: value for key, value in sampling.items() if value is not None}
    prompts = [prompt for prompt in prompts for _ in range(count)]
    output.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(pipe, VideoPipeline):
        streams = pipe.model.causal and not given.keys() & {"guidance", "negative_prompt"}
        chunks = pipe.stream(prompts, **given) if streams else [pipe.generate(prompts, **given)]
        write_mp4(tiled_frames(chunks), output, pipe.fps)
    elif "frames" in given:
        raise UserError("This model makes images, so --frames does not apply.")
    else:
        images = pipe.generate(prompts or count, **given)
        tile(images, columns=math.ceil(math.sqrt(len(images)))).save(output, "PNG")
    print(output)
