"""Every model that a run takes from the hub."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base import hub
from ..base.links import PRETRAINED
from ..data.prepared import Index, is_prepared, read_index
from ..data.prepared_videos import VideoIndex
from ..pipelines.encoders import folder_of
from .schema import RunConfig
from .workshop import named_models

_INDEXES: dict[str, Any] = {"images": Index, "videos": VideoIndex}


def fetch(cfg: RunConfig) -> Iterator[tuple[str, Path]]:
    """Bring each into the cache, and yield its name and folder. The data need not be here."""
    named = list(named_models(cfg).values())
    links = [saved.card.encoders for saved in named]
    for saved in named:
        while True:
            if saved.reference.startswith(PRETRAINED):
                yield _fetched(saved.reference.removeprefix(PRETRAINED), saved.revision)
            if saved.base is None:
                break
            saved = saved.base
    kind, folder = cfg.datasource.kind, Path(cfg.datasource.train or "").expanduser()
    captioned = kind in ("images", "videos", "moving_digits")
    if kind in _INDEXES and is_prepared(folder):
        index = read_index(folder, _INDEXES[kind])
        links.append(index.encoders)
        captioned = getattr(index, "labels", "captions") == "captions" and not index.encoders
    if captioned and not named:
        yield _fetched(cfg.model.text_encoder)
    for link in filter(None, links):
        yield link.reference.removeprefix(PRETRAINED), folder_of(link)
    if cfg.score.features == "dinov2":
        yield _fetched(cfg.score.model)


def _fetched(name: str, revision: str | None = None) -> tuple[str, Path]:
    folder, commit = hub.locate(name, revision)
    if commit and not (folder / "README.md").exists():  # other tools leave out the licence
        with suppress(Exception):
            hub.download(name, commit)
    return name, folder
