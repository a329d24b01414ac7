"""Tables of samples: a row for each prompt, and a column for each role, checkpoint or run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .media import Medium, cut_short, media_of, size_of
from .runs import Run
from .sample_metadata import Cost
from .samples import UNCUT, Row, Samples, read_samples

_MOST_STEPS = 24  # whose samples a run's page shows
_MOST_EXTRAS = 96  # columns of a comparison, besides each run's result
_DECODED_BYTES = 600 << 20  # of other checkpoints' sheets, since training waits for its page
_PAGE_WIDTH, _LEAST_WIDTH = 1200, 140  # in pixels, for all the columns and for one

Key = tuple[str, int]


@dataclass
class Column:
    run: int  # its place among the page's runs
    step: int
    role: str
    kind: Literal["result", "checkpoint", "baseline"]
    cost: Cost | None
    decoded_bytes: int  # of its sheet
    captions: dict[Key, str] = field(default_factory=dict)
    draws: dict[Key, tuple[object, int]] = field(default_factory=dict)  # a seed, and a place in it
    cells: dict[Key, list[Medium]] = field(default_factory=dict)  # those that there is room for

    @property
    def nbytes(self) -> int:
        return sum(map(size_of, self.cells.values()))


@dataclass
class Gallery:
    columns: list[Column]

    @property
    def captions(self) -> dict[Key, str]:
        """The captions of the rows that have something to show."""
        return {key: c.captions[key] for c in self.columns for key in c.cells}

    @property
    def left_out(self) -> int:
        return sum(len(column.captions) - len(column.cells) for column in self.columns)

    def has_other_seeds(self, column: Column) -> bool:
        """Whether a column's noise differs from the first column's, for a prompt that both have."""
        first = self.columns[0].draws
        return any(first.get(key, draw) != draw for key, draw in column.draws.items())


def of_result(run: Run, room: int) -> Gallery | None:
    """The samples of a run's result, beside its baselines' and the real ones."""
    if (step := run.shown_step) is None:
        return None
    samples = read_samples(run.samples_at(step))
    if (sheet := samples.stem.with_suffix(".mp4")).is_file():  # whole, it plays in one player
        samples = replace(samples, rows=[Row(UNCUT, "", {"": [sheet]})])
    if not (roles := samples.roles):
        return None
    ordered, share = [roles[-1], *roles[:-1]], room // len(roles)
    return Gallery([_column(run, 0, step, samples, role, share, len(roles)) for role in ordered])


def across_checkpoints(run: Run, room: int) -> Gallery | None:
    """The trained model's samples at the result's step, and at others across the run."""
    if len(steps := run.sampled_steps) < 2 or run.shown_step is None:
        return None
    beside = min(len(steps), _MOST_STEPS)
    columns = list(_trained(run, 0, [run.shown_step], room // 4, beside))
    room -= (size := sum(column.nbytes for column in columns))
    affordable = _DECODED_BYTES // max(sum(column.decoded_bytes for column in columns), 1)
    others = _other_steps(run, min(_MOST_STEPS - 1, room // max(size, 1), affordable))
    columns += _trained(run, 0, others, room // max(len(others), 1), beside)
    return Gallery(sorted(columns, key=lambda column: column.step)) if columns else None


def across_runs(runs: Sequence[Run], room: int) -> list[Gallery]:
    """Each run's result and, as room allows, its baselines and its other checkpoints.

    Runs that have a prompt in common share a gallery.
    """
    steps = {n: step for n, run in enumerate(runs) if (step := run.shown_step) is not None}
    results = [
        column
        for n, step in steps.items()
        for column in _trained(runs[n], n, [step], room // len(steps), len(steps))
    ]
    spare, galleries = room - sum(column.nbytes for column in results), list[Gallery]()
    for result in results:
        share = spare // len(results)
        count = min(_MOST_EXTRAS // len(results), share // max(result.nbytes, 1))
        extras = _extras(runs[result.run], result, count, share, len(steps)) if count else []
        own = sorted([*extras, result], key=lambda c: (c.kind != "baseline", c.step))
        alike = (g for g in galleries if g.columns[0].captions.keys() & result.captions.keys())
        if gallery := next(alike, None):
            gallery.columns += own
        else:
            galleries.append(Gallery(own))
    return galleries


def _extras(run: Run, result: Column, count: int, room: int, beside: int) -> list[Column]:
    """At most `count` columns: the run's baselines, and then its other checkpoints."""
    samples = read_samples(run.samples_at(result.step))
    roles = samples.roles[:-1][:count]
    steps = _other_steps(run, count - len(roles))
    share = room // max(len(roles) + len(steps), 1)
    baselines = [_column(run, result.run, result.step, samples, r, share, beside) for r in roles]
    return [*baselines, *_trained(run, result.run, steps, share, beside)]


def _other_steps(run: Run, count: int) -> list[int]:
    """At most `count` steps with samples but the result's: the latest, and evenly before it."""
    others = [step for step in reversed(run.sampled_steps) if step != run.shown_step]
    count = min(count, len(others))
    return [others[i * (len(others) - 1) // max(count - 1, 1)] for i in range(count)]


def _trained(run: Run, number: int, steps: list[int], room: int, beside: int) -> Iterator[Column]:
    for step in steps:
        if (samples := read_samples(run.samples_at(step))).roles:
            yield _column(run, number, step, samples, samples.roles[-1], room, beside)


def _column(
    run: Run, number: int, step: int, samples: Samples, role: str, room: int, beside: int
) -> Column:
    """One role's column, with the first rows that fit into `room` bytes."""
    costs, trained = samples.metadata.costs, role == samples.roles[-1]
    cost = next(reversed(costs.values()), None) if trained else costs.get(role)
    column = Column(number, step, role, "baseline", cost, samples.decoded_bytes)
    if trained:
        column.kind = "result" if step == run.shown_step else "checkpoint"
    width, each = max(_PAGE_WIDTH // beside, _LEAST_WIDTH), room // len(samples.rows)
    place, full = 0, False
    for key, row in samples.keyed():
        column.draws[key] = run.config.get("seed"), place
        place += row.seeds
        if role not in row.sources:
            continue
        column.captions[key] = row.caption
        if not full:
            media = media_of(row.sources[role], each, width, samples.fps)
            media = media if column.cells else cut_short(media, room)
            if not (full := column.nbytes + size_of(media) > room):
                column.cells[key] = media
    return column
