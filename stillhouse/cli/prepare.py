"""`stillhouse prepare`."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console

from ..base.devices import pick_device
from ..base.errors import UserError
from ..data.prepared import Labels
from ..engine.display import logging_to
from ..pipelines.encoders import Encoders
from ..pipelines.prepare import prepare_images
from ..pipelines.references import resolve

logger = logging.getLogger(__name__)

_CPU_SIZE = 32
_LINE_EVERY_S = 5


def write_images(
    source: Path,
    out: Path,
    size: int | None,
    pad: bool,
    labels: Labels | None,
    encode: str | None,
    device: str,
) -> None:
    with logging_to(None):
        encoders = None
        if encode:
            saved = resolve(encode)
            if saved.card.encoders:
                encoders = Encoders(saved.card.encoders, pick_device(device))
            if not (encoders and encoders.has_vae):
                raise UserError(f"--encode {encode} has no VAE. Leave it out, and give --size.")
            size = size or saved.empty().shape[-1] * encoders.factor
        with _progress() as progress:
            source, out = source.expanduser(), out.expanduser()
            index = prepare_images(source, out, size or _CPU_SIZE, pad, labels, encoders, progress)
    kinds = {
        "classes": f"{len(index.classes)} classes",
        "captions": "captions",
        "none": "no labels",
    }
    print(
        f"{out}: {index.count} images of {index.size}x{index.size}"
        f"{'' if size else ' (--size changes that)'}, with {kinds[index.labels]}.\n"
        "Train on them with dset=images, and that folder as datasource.train."
    )


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and otherwise a line now and then."""
    last_line = 0.0

    def line(done: int, total: int) -> None:
        nonlocal last_line
        if done == total or time.monotonic() > last_line + _LINE_EVERY_S:
            logger.info("%d/%d pictures", done, total)
            last_line = time.monotonic()

    if not sys.stderr.isatty():
        yield line
        return
    with bars.Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Preparing")
        yield lambda done, total: bar.update(task, completed=done, total=total)
