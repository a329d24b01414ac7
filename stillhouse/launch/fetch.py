"""Downloads every model that a run takes from the hub."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..base import hub
from ..base.links import PRETRAINED
from ..builders.context import named_models
from ..builders.solvers import context_of
from ..config.schema import RunConfig
from ..models.encoders import folder_of


def fetch(cfg: RunConfig) -> Iterator[tuple[str, Path]]:
    """Cache each model that a run needs, and yield its name and folder. No data is needed."""
    named = list(named_models(cfg).values())
    others = [*context_of(cfg).downloads(cfg, named), *(s.card.encoders for s in named)]
    while named:
        if (saved := named.pop(0)).reference.startswith(PRETRAINED):
            yield _fetched(hub.release_of(saved.reference.removeprefix(PRETRAINED)), saved.revision)
        named += filter(None, [saved.base, saved.codec])
    for other in filter(None, others):
        if isinstance(other, str):
            yield _fetched(other)
        else:
            yield other.reference.removeprefix(PRETRAINED), folder_of(other)


def _fetched(name: str, revision: str | None = None) -> tuple[str, Path]:
    folder, commit = hub.locate(name, revision)
    if commit and not (folder / "README.md").exists():  # other tools leave out the licence
        with suppress(Exception):
            hub.download(name, commit)
    return name, folder
