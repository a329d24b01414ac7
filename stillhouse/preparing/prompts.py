"""Finding a source's pictures or clips, or else taking it as a list of prompts alone."""

from collections import Counter
from pathlib import Path

from ..data.prompts import SUFFIXES as PROMPT_LISTS
from ..data.prompts import read_captions
from ..data.skips import Skips
from ..data.sources.media import Choices, MediaFile, Medium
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
    seen, prompts = Counter[str](), []
    for prompt in read_captions(source, choices.text_column):
        seen[prompt.caption] += 1
        name = f"{prompt.caption} #{seen[prompt.caption]}"
        prompts.append(MediaFile(source, name=name, texts=(prompt.caption,)))
    return Found(prompts, "captions", Skips()), True
