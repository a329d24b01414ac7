"""Finding a source's pictures or clips, or else taking it as a list of prompts alone."""

from collections import Counter
from pathlib import Path

from ..base.errors import UserError
from ..data.prompts import SUFFIXES as PROMPT_LISTS
from ..data.prompts import Prompt, read_captions
from ..data.skips import Skips
from ..data.sources.media import PICTURES, Choices, MediaFile, Medium
from ..data.sources.search import Found, NoMedia, find_media

SHARD_PROMPTS = 256


def media_or_prompts(
    source: Path, medium: Medium, out: Path, choices: Choices
) -> tuple[Found, bool]:
    """Find a source's media, or else its prompts. The flag says that it has only prompts."""
    is_list = source.is_file() and source.suffix.lower() in PROMPT_LISTS
    try:
        return find_media(source, medium, choices, out), False
    except NoMedia:
        if not is_list or choices.captions or choices.file_column:
            raise
    seen, prompts, rows = Counter[str](), [], read_captions(source, choices.text_column)
    if medium is PICTURES and not choices.text_column:  # lists for videos often name absent clips
        _refuse_absent_files(rows, medium)
    for prompt in rows:
        seen[prompt.caption] += 1
        name = f"{prompt.caption} #{seen[prompt.caption]}"
        prompts.append(MediaFile(source, name=name, texts=(prompt.caption,)))
    return Found(prompts, "captions", Skips()), True


def _refuse_absent_files(prompts: list[Prompt], medium: Medium) -> None:
    """Refuse a table whose files have moved, which would otherwise pass for a list of prompts."""
    names_alone = all(medium.has(prompt.caption) for prompt in prompts)
    for prompt in prompts:
        for cell in [prompt.caption] if names_alone else prompt.cells.values():
            if isinstance(cell, str) and medium.has(cell):
                raise UserError(
                    f"{prompt.where} names {cell!r:.80}, and no {medium.noun} of that list is "
                    "there. To take its prompts alone, name their column with --text-column."
                )
