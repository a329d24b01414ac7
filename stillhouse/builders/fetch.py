"""Every model that a run takes from the hub."""

from collections.abc import Iterator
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
                name = saved.reference.removeprefix(PRETRAINED)
                yield name, hub.locate(name, saved.revision)[0]
            if saved.base is None:
                break
            saved = saved.base
    if cfg.datasource.kind == "images":
        folder = Path(cfg.datasource.train or "").expanduser()
        index = read_index(folder) if (folder / INDEX).is_file() else None
        links.append(index.encoders if index else None)
        if not named and (index is None or (index.labels == "captions" and not index.encoders)):
            yield cfg.model.text_encoder, hub.locate(cfg.model.text_encoder)[0]
    for link in filter(None, links):
        yield link.reference.removeprefix(PRETRAINED), folder_of(link)
    if cfg.score.features == "dinov2":
        yield cfg.score.model, hub.locate(cfg.score.model)[0]
