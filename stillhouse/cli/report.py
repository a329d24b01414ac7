"""`stillhouse report`: writes an HTML page that compares runs."""

from collections.abc import Iterator
from pathlib import Path

from ..base import files
from ..base.errors import UserError
from ..base.layout import RECORD
from ..base.schema import plain
from ..cards.references import path_of, resolve
from ..launch.main import Main
from ..launch.stages import explored
from ..launch.sweeps import find_explorer
from ..reports.pages import write_page
from ..reports.runs import Run
from .outputs import writing

_SUFFIXES = (".html", ".htm")


def write_report(references: list[str], grid: str | None, output: Path) -> None:
    if not (references or grid):
        raise UserError("The report has no runs. Name some runs, or a sweep with --grid.")
    if output.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{output} must end in .html, since a report is an HTML page.")
    runs = [_run(reference) for reference in references]
    if grid:
        herd, _ = explored(Main(), find_explorer(grid))
        runs += [Run.at(sheep.xp.folder, dict(sheep.xp.delta)) for sheep in herd.sheeps.values()]
    if not any(run.config or run.card for run in runs):
        raise UserError(f"No run of {grid} has begun. Is STILLHOUSE_DIR the one that it ran with?")
    distinct = {run.folder.resolve() if run.folder else run.name: run for run in runs}
    with writing([output := output.expanduser()], _inputs(references, runs)):
        output.parent.mkdir(parents=True, exist_ok=True)
        write_page(list(distinct.values()), output)
    print(output)


def _inputs(references: list[str], runs: list[Run]) -> Iterator[Path]:
    """The files of the runs and models in a report, less earlier reports."""
    yield from (named := [path_of(reference) for reference in references])
    for folder in {*named, *(run.folder for run in runs if run.folder)}:
        yield from (p for p in files.visible_files(folder) if p.suffix.lower() not in _SUFFIXES)


def _run(reference: str) -> Run:
    """Find the run whose folder holds a reference. Any other model has only its card to show."""
    if (path := path_of(reference)).joinpath(RECORD).is_file():
        return Run.at(path)
    saved = resolve(reference)
    if (folder := saved.weights.parent.parent.parent).joinpath(RECORD).is_file():
        return Run.at(folder)
    return Run(reference, card=plain(saved.card))
