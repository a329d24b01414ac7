"""`stillhouse sample`: writes a saved model's samples to files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..base import model_folders
from ..base.errors import UserError
from ..cards.references import path_of, resolve
from ..cards.saved import SavedModel
from ..modalities.kinds import MODALITIES, modality_of_pipeline
from ..pipelines.loading import load
from .outputs import writing


def write_samples(
    ref: str,
    prompts: list[str],
    count: int,
    output: Path,
    loading: dict[str, Any],
    sampling: dict[str, Any],
) -> None:
    output = output.expanduser()
    by_suffix = {s: each for each in MODALITIES for s in (each.suffix, *each.other_suffixes)}
    if not (asked := by_suffix.get(output.suffix.lower())):
        raise UserError(
            f"{output} must end in .png for images, .mp4 for videos, .wav, .flac, .ogg or .mp3 "
            "for audio, or in / for a folder."
        )
    options = {key: value for key, value in sampling.items() if value is not None}

    def inputs() -> Iterator[Path]:
        yield from (value for value in (options | loading).values() if isinstance(value, Path))
        yield from (path for each in options.values() if isinstance(each, list) for path in each)
        yield from files_of(resolve(ref, loading.get("step")))

    with writing(asked.paths(prompts, count, output), inputs()):
        modality = modality_of_pipeline(pipe := load(ref, **loading))
        if asked.suffix != modality.suffix:
            raise UserError(
                f"This model makes {modality.name}, so {output} must end in {modality.suffix}."
            )
        print(*modality.write(pipe, prompts, count, options, output), sep="\n")


def files_of(saved: SavedModel) -> Iterator[Path]:
    """A model's weights, the cards and settings around them, and those of the models it needs."""
    yield from model_folders.shards_of(saved.weights)
    yield (named := path_of(saved.source or saved.reference))
    samples = {s for each in MODALITIES for s in (each.suffix, *each.other_suffixes)}
    for folder in (saved.weights.parent, named):
        yield from (path for path in folder.glob("*") if path.suffix.lower() not in samples)
    for other in filter(None, [saved.base, saved.codec]):
        yield from files_of(other)
