"""Finds the failures that losses hide, in the samples and the curves that a run has stored."""

import math
import wave
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.errors import UserError
from ..base.layout import TEACHER
from .runs import Run
from .samples import REAL, UNCUT, Samples, Source, read_frames, read_samples

_SIDE, _FRAMES, _MOST_SAMPLES = 48, 4, 256  # of what is measured
_EXTREME = 3 / 255  # so near to 0 or 1, a value counts as clipped
_NEARLY_EXTREME = 0.1  # which a video's compression leaves of a clipped colour
_LEAST_CLIPPED, _CLIPPED_ODDS = 0.25, 6  # the odds are a multiple of the reference's
_TWO_TONED = 0.97  # a reference with so much clipped leaves nothing to compare
_VIVID, _BLACK_AND_WHITE = 0.6, (0.9, 0.25)  # with no reference: in all, and of each
_FLAT, _FLAT_RATIO = 0.02, 0.2
_TWIN, _TWIN_RATIO, _LEAST_FOR_TWINS = 0.2, 0.5, 3
_CLIPPED_SOUND, _SILENT_RMS = 0.02, 1e-3
_NEAR_CHANCE, _SETTLED_UPDATES = 0.98, 200


class Failure(NamedTuple):
    name: str
    evidence: str


def failures_of(run: Run) -> list[Failure]:
    """The failures in a run's result, in its latest samples, and in its discriminators."""
    found = []
    for step in (s for s in run.sampled_steps if s in (run.shown_step, run.sampled_steps[-1])):
        try:
            own = list(sample_failures(read_samples(run.samples_at(step))))
        except UserError as error:
            own = [Failure("Unchecked samples", str(error))]
        found += [Failure(f"{name} at update {step}", evidence) for name, evidence in own]
    return [*found, *discriminators_at_chance(run)]


def sample_failures(samples: Samples) -> Iterator[Failure]:
    """Judge the trained model's samples against the real ones, or else against the teacher's."""
    if not samples.roles:
        return
    *others, trained = samples.roles
    roles = [role for role in (*REAL, TEACHER) if role in others]
    if sounds := _sounds(samples.of(trained)):
        yield from _sound_failures(sounds, [wav for r in roles for wav in _sounds(samples.of(r))])
    elif ours := Pictures.of(samples, trained):
        if samples.rows[0].subject == UNCUT:
            yield from _flat(ours, None)  # with plots or titles, only a blank file is a failure
            return
        references = [found for role in roles if (found := Pictures.of(samples, role))]
        yield from _saturated(ours, next(iter(references), None))
        yield from (flat := list(_flat(ours, next(iter(references), None))))
        # Flat samples lie nearer to each other than real ones do, even when they all differ.
        yield from _collapsed(ours, [] if flat else references)


@dataclass(frozen=True)
class Pictures:
    """Pictures or clips, thinned to one size."""

    values: np.ndarray  # [N, frames, pixels, 3] in [0, 1]
    whose: str

    @classmethod
    def of(cls, samples: Samples, role: str) -> "Pictures | None":
        """Read a role's samples. Among real ones, a white picture is an empty place of a sheet."""
        thinned = []
        for source in samples.of(role)[:_MOST_SAMPLES]:
            for x in [read_frames(source, _FRAMES)[0]] if isinstance(source, Path) else source:
                frames = _FRAMES if isinstance(source, Path) else min(len(x), _FRAMES)
                counts = zip(x.shape, (frames, _SIDE, _SIDE), strict=False)
                places = (((np.arange(n) + 0.5) * size / n).astype(int) for size, n in counts)
                own = x[np.ix_(*places)].reshape(frames, -1, 3) / np.float32(255)
                thinned += [] if role in REAL and own.min() > 1 - _EXTREME else [own]
        whose = "the real ones" if role in REAL else f"the {role}'s"
        return cls(np.stack(thinned[:_MOST_SAMPLES]), whose) if thinned else None

    @property
    def clipped(self) -> float:
        """The share of the values that are at either end of the range."""
        return float((np.minimum(self.values, 1 - self.values) <= _EXTREME).mean())

    @cached_property
    def contrasts(self) -> np.ndarray:
        """Each sample's standard deviation within a frame, in the channel that varies most."""
        planes = np.ascontiguousarray(self.values.swapaxes(2, 3))
        return np.asarray(planes.std(axis=3).max(axis=2).mean(axis=1))

    @property
    def nearest(self) -> np.ndarray:
        """Each sample's root-mean-square distance to the nearest other."""
        x = self.values.reshape(len(self.values), -1)
        products = (x := x - x.mean(axis=0)) @ x.T / x.shape[1]
        squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
        np.fill_diagonal(squares, np.inf)
        return np.asarray(np.sqrt(squares.min(axis=1).clip(0)))


def _saturated(ours: Pictures, reference: Pictures | None) -> Iterator[Failure]:
    share = ours.clipped
    evidence = f"{share:.0%} of the samples' values are at an end of their range"
    if reference:
        usual = reference.clipped
        evidence += f", against {usual:.0%} in {reference.whose}"
        beyond = share * (1 - usual) > _CLIPPED_ODDS * usual * (1 - share)
        failed = beyond and share > _LEAST_CLIPPED and usual < _TWO_TONED
    else:
        failed = _looks_saturated(ours.values)
    if failed:
        yield Failure("Saturation", f"{evidence}. Lower the guidance or the learning rate.")


def _looks_saturated(values: np.ndarray) -> bool:
    """Judge samples that have no reference. A black or a white background is no failure."""
    low, high = values <= _NEARLY_EXTREME, values >= 1 - _NEARLY_EXTREME
    clipped = (np.minimum(values, 1 - values) <= _EXTREME).any(axis=-1)
    coloured = ~(low.all(axis=-1) | high.all(axis=-1))
    vivid = (clipped & coloured) | (low.any(axis=-1) & high.any(axis=-1))
    in_all, of_each = _BLACK_AND_WHITE
    two_toned = (low | high).mean() > in_all and min(low.mean(), high.mean()) > of_each
    return bool(vivid.mean() > _VIVID or two_toned)


def _flat(ours: Pictures, reference: Pictures | None) -> Iterator[Failure]:
    limit, against = _FLAT, ""
    if reference:
        usual = float(np.median(reference.contrasts))
        limit = _FLAT_RATIO * usual if usual > _FLAT else 0  # flat data asks for flat samples
        against = f", against {usual:.3f} in {reference.whose}"
    if (flat := ours.contrasts < limit).mean() >= 0.5:
        yield Failure(
            "Flat colour",
            f"{flat.sum()} of {len(flat)} samples have almost no detail: their values deviate by "
            f"{np.median(ours.contrasts[flat]):.3f} of the range{against}.",
        )


def _collapsed(ours: Pictures, references: list[Pictures]) -> Iterator[Failure]:
    if len(ours.values) < _LEAST_FOR_TWINS:
        return
    nearest, against = ours.nearest, ""
    limit = _TWIN * max(float(np.median(ours.contrasts)), _FLAT)
    # Fewer examples lie further apart, so a small reference can only make the test milder.
    as_many = [each for each in references if 2 * len(each.values) > len(ours.values)]
    for reference in (as_many or [each for each in references if len(each.values) > 1])[:1]:
        usual = float(np.median(reference.nearest))
        limit = min(_TWIN_RATIO * usual, math.inf if as_many else limit)
        against = f", against {usual:.3f} in {reference.whose}"
    if (twins := nearest < limit).mean() > 0.5:
        yield Failure(
            "Collapse onto a few samples",
            f"{twins.sum()} of {len(twins)} samples are nearly the same as another: they differ by "
            f"{np.median(nearest[twins]):.3f} of the range{against}.",
        )


def _sounds(sources: list[Source]) -> list[np.ndarray]:
    found = []
    for path in (s for s in sources if isinstance(s, Path) and s.suffix == ".wav"):
        try:
            with path.open("rb") as file, wave.open(file) as sound:
                data = sound.readframes(sound.getnframes())
        except (wave.Error, EOFError) as error:
            raise UserError(f"Could not read {path.name}: {error}") from None
        found.append(np.frombuffer(data, "<i2", len(data) // 2) / np.float32(32767))
    return [wav for wav in found if wav.size]


def _sound_failures(ours: list[np.ndarray], reference: list[np.ndarray]) -> Iterator[Failure]:
    def clipped(wavs: list[np.ndarray]) -> float:
        return float(np.mean([(np.abs(wav) >= 1).mean() for wav in wavs] or [0]))

    def silent(wavs: list[np.ndarray]) -> int:
        return sum(bool(wav.std() < _SILENT_RMS) for wav in wavs)

    if clipped(ours) > max(_CLIPPED_SOUND, _CLIPPED_ODDS * clipped(reference)):
        against = f", against {clipped(reference):.0%} in the real ones" if reference else ""
        yield Failure("Saturation", f"{clipped(ours):.0%} of the waveforms is clipped{against}.")
    if 2 * (silent(ours) - silent(reference)) >= len(ours):
        yield Failure("Silence", f"{silent(ours)} of {len(ours)} sounds are below -60 dB.")


def discriminators_at_chance(run: Run) -> Iterator[Failure]:
    """Compare each discriminator's loss over the run's last quarter with that of a guess."""
    if run.state != "finished" and run.step < _SETTLED_UPDATES:
        return
    for key, chance in run.discriminators.items():
        if key in run.curves:
            steps, values = run.curves[key]
            lately = steps >= 0.75 * steps[-1]
            if (loss := values[lately].mean()) >= _NEAR_CHANCE * chance:
                yield Failure(
                    "Discriminator at chance",
                    f"Its loss ({key}) averages {loss:.3f} from update {steps[lately][0]:.0f} on, "
                    f"and guessing gives {chance:.3f}. It does not tell real from generated, so "
                    "the adversarial term teaches little.",
                )
