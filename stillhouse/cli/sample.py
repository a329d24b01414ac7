"""`stillhouse sample`: writes a saved model's samples to files."""

from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..modalities.kinds import MODALITIES, modality_of_pipeline
from ..pipelines.loading import load


def write_samples(
    ref: str,
    prompts: list[str],
    count: int,
    output: Path,
    loading: dict[str, Any],
    sampling: dict[str, Any],
) -> None:
    if output.suffix.lower() not in {modality.suffix for modality in MODALITIES}:
        raise UserError(f"{output} must end in .png for images, .mp4 for videos or .wav for audio.")
    modality = modality_of_pipeline(pipe := load(ref, **loading))
    if output.suffix.lower() != modality.suffix:
        raise UserError(
            f"This model makes {modality.name}, so {output} must end in {modality.suffix}."
        )
    options = {key: value for key, value in sampling.items() if value is not None}
    print(*modality.write(pipe, prompts, count, options, output), sep="\n")
