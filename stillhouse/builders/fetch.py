"""Every model that a run takes from the hub."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..base import hub
from ..base.links import PRETRAINED
from ..data.prepared import INDEX, read_index
from ..pipelines.encoders import folder_of
from .schema import RunConfig
from .workshop import named_models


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
    if cfg.datasource.kind == "images":
        folder = Path(cfg.datasource.train or "").expanduser()
        index = read_index(folder) if (folder / INDEX).is_file() else None
        links.append(index.encoders if index else None)
        if not named and (index is None or (index.labels == "captions" and not index.encoders)):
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
