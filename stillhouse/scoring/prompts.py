"""What each sample was asked to be: its caption or its words, and its voice."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..base import files
from ..base.errors import UserError
from ..data.rows import column_name
from ..data.skips import some_of
from ..data.sources.matching import loose
from ..data.sources.media import Choices, Medium
from ..data.sources.search import find_media
from ..data.tables import json_lines
from .folders import Folder
from .result import Result

logger = logging.getLogger(__name__)

_LISTING = "samples.jsonl"


@dataclass
class Prompts:
    """Texts and voices, by the names of their samples."""

    texts: dict[str, str] = field(default_factory=dict)
    voices: dict[str, Path] = field(default_factory=dict)
    lack: str = "no sample has a caption"  # the reason, if there are no texts


def find_prompts(folder: Folder, medium: Medium, captions: str | None, result: Result) -> Prompts:
    """Read the folder's samples.jsonl, or else find captions as `stillhouse prepare` does."""
    if data := folder.prepared:
        if captions:
            raise UserError("--captions does not apply to prepared data, which has its own.")
        texts = data.captions(list(range(len(data)))) if data.captioned or data.latent else []
        return Prompts({s.name: t for s, t in zip(folder.samples, texts, strict=False) if t})
    prompts = Prompts()
    lists = [p for p in files.visible_files(folder.path, [".jsonl"]) if p.name.lower() == _LISTING]
    for path in lists:
        _read_listing(path, folder, prompts, result)
    if captions or not lists:
        try:
            prompts.texts = _captions(folder, medium, captions)
        except UserError as error:
            if captions:
                raise
            prompts.lack = str(error).splitlines()[0].rstrip(".")
    return prompts


def _read_listing(path: Path, folder: Folder, prompts: Prompts, result: Result) -> None:
    exact = {os.path.abspath(each.path): each.name for each in (*folder.samples, *folder.others)}  # noqa: PTH100
    similar, missing = {loose(place): name for place, name in exact.items()}, []
    for where, record in json_lines(path):
        row = {column_name(k): v for k, v in record.items()} if isinstance(record, dict) else {}
        file, prompt, voice = (row.get(key) for key in ("file", "prompt", "voice"))
        if not isinstance(file, str):
            raise UserError(f"{where} needs a `file`, the path of a sample.")
        if isinstance(prompt, list | dict) or not isinstance(voice, str | None):
            raise UserError(f"{where}: `prompt` and `voice` must each be one text.")
        place = os.path.abspath(path.parent / file)  # noqa: PTH100 (links stay as they are)
        if not (name := exact.get(place) or similar.get(loose(place.replace("\\", "/")))):
            missing.append(file)
            continue
        if prompt is not None and str(prompt).strip():
            prompts.texts[name] = str(prompt)
        if voice:
            prompts.voices[name] = path.parent / os.path.expanduser(voice)  # noqa: PTH111
    if missing:
        result.warn(f"{path} lists {len(missing):,} files that are not there: {some_of(missing)}.")


def _captions(folder: Folder, medium: Medium, captions: str | None) -> dict[str, str]:
    with _silenced():
        found = find_media(folder.path, medium, Choices(captions=captions))
    own = [file for file in found.files if file.text and found.labels == "captions"]
    if own and own[0].listings:
        logger.info("Found captions for %d files, as in %s.", len(own), own[0].listings[0].where)
    return {file.name: file.text for file in own}


@contextmanager
def _silenced() -> Iterator[None]:
    """Silence the search for captions, whose messages speak of training and its splits."""
    source = logging.getLogger("stillhouse.data")
    level = source.level
    source.setLevel(logging.ERROR)
    try:
        yield
    finally:
        source.setLevel(level)
