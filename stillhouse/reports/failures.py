"""Finds the failures that losses hide, in the samples and the curves that a run has stored."""

import math
import wave
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.errors import UserError
from ..base.layout import TEACHER
from .runs import Run
from .samples import REAL, UNCUT, Samples, Source, read_frames, read_samples

_SIDE, _FRAMES, _MOST_SAMPLES = 48, 4, 256  # of what is measured
_EXTREME = 3 / 255  # so near to 0 or 1, a value counts as clipped
_LEAST_CLIPPED, _CLIPPED_ODDS = 0.25, 6  # the odds are a multiple of the reference's
_VIVID, _BLACK_AND_WHITE = 0.5, (0.9, 0.25)  # with no reference: in all, and of each
_FLAT, _FLAT_RATIO = 0.02, 0.2
_TWIN, _TWIN_RATIO, _LEAST_FOR_TWINS = 0.1, 0.35, 3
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
    return [*found, *_discriminators_at_chance(run)]


def sample_failures(samples: Samples) -> Iterator[Failure]:
    """Judge the trained model's samples against the real ones, or else against the teacher's."""
    if not samples.roles:
        return
    *others, trained = samples.roles
    role = next((role for role in (*REAL, TEACHER) if role in others), "")
    whose = "the teacher's" if role == TEACHER else "the real ones"
    own, theirs = samples.of(trained), samples.of(role)
    if sounds := _sounds(own):
        yield from _sound_failures(sounds, _sounds(theirs), whose)
    elif ours := Pictures.of(own):
        if samples.rows[0].subject == UNCUT:
            yield from _flat(ours, None, whose)  # plots or titles: only a blank file is a failure
            return
        reference = Pictures.of(theirs, skip_white=role in REAL)
        for check in (_saturated, _flat, _collapsed):
            yield from check(ours, reference, whose)


@dataclass(frozen=True)
class Pictures:
    """Pictures or clips, thinned to one size."""

    values: np.ndarray  # [N, frames, pixels, 3] in [0, 1]

    @classmethod
    def of(cls, sources: list[Source], skip_white: bool = False) -> "Pictures | None":
        """Read the sources. With `skip_white`, leave out the empty places of a sheet."""
        thinned = []
        for source in sources[:_MOST_SAMPLES]:
            for x in [read_frames(source, _FRAMES)[0]] if isinstance(source, Path) else source:
                counts = zip(x.shape, (_FRAMES, _SIDE, _SIDE), strict=False)
                places = (((np.arange(n) + 0.5) * size / n).astype(int) for size, n in counts)
                own = x[np.ix_(*places)].reshape(_FRAMES, -1, 3) / np.float32(255)
                thinned += [] if skip_white and own.min() > 1 - _EXTREME else [own]
        return cls(np.stack(thinned[:_MOST_SAMPLES])) if thinned else None

    @property
    def clipped(self) -> float:
        """The share of the values that are at either end of the range."""
        return float((np.minimum(self.values, 1 - self.values) <= _EXTREME).mean())

    @property
    def contrasts(self) -> np.ndarray:
        """Each sample's standard deviation within a frame, in the channel that varies most."""
        return np.asarray(self.values.std(axis=2).max(axis=2).mean(axis=1))

    @property
    def nearest(self) -> np.ndarray:
        """Each sample's root-mean-square distance to the nearest other."""
        x = self.values.reshape(len(self.values), -1)
        products = (x := x - x.mean(axis=0)) @ x.T / x.shape[1]
        squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
        np.fill_diagonal(squares, np.inf)
        return np.asarray(np.sqrt(squares.min(axis=1).clip(0)))


def _saturated(ours: Pictures, reference: Pictures | None, whose: str) -> Iterator[Failure]:
    share = ours.clipped
    evidence = f"{share:.0%} of the samples' values are at an end of their range"
    if reference:
        usual = reference.clipped
        failed = share > _LEAST_CLIPPED and share * (1 - usual) > _CLIPPED_ODDS * usual * (
            1 - share
        )
        failed, evidence = failed and usual < 0.97, f"{evidence}, against {usual:.0%} in {whose}"
    else:  # a black or a white background is no failure
        low, high = ours.values <= _EXTREME, ours.values >= 1 - _EXTREME
        in_all, of_each = _BLACK_AND_WHITE
        failed = (low.any(axis=-1) & high.any(axis=-1)).mean() > _VIVID
        failed |= share > in_all and min(low.mean(), high.mean()) > of_each
    if failed:
        yield Failure("Saturation", f"{evidence}. Lower the guidance or the learning rate.")


def _flat(ours: Pictures, reference: Pictures | None, whose: str) -> Iterator[Failure]:
    usual = float(np.median(reference.contrasts)) if reference else None
    flat = ours.contrasts < (_FLAT if usual is None else _FLAT_RATIO * usual)
    if flat.mean() >= 0.5 and (usual is None or usual > _FLAT):
        against = "" if usual is None else f", against {usual:.3f} in {whose}"
        yield Failure(
            "Flat colour",
            f"{flat.sum()} of {len(flat)} samples have almost no detail: their values deviate by "
            f"{np.median(ours.contrasts[flat]):.3f} of the range{against}.",
        )


def _collapsed(ours: Pictures, reference: Pictures | None, whose: str) -> Iterator[Failure]:
    if len(ours.values) < _LEAST_FOR_TWINS:
        return
    nearest, against = ours.nearest, ""
    limit = _TWIN * max(float(np.median(ours.contrasts)), _FLAT)
    if reference and len(reference.values) > 1:
        usual = float(np.median(reference.nearest))
        against = f", against {usual:.3f} in {whose}"
        # Fewer examples lie further apart, so a small reference can only make the test milder.
        comparable = 2 * len(reference.values) > len(ours.values)
        limit = min(_TWIN_RATIO * usual, math.inf if comparable else limit)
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


def _sound_failures(
    ours: list[np.ndarray], reference: list[np.ndarray], whose: str
) -> Iterator[Failure]:
    def clipped(wavs: list[np.ndarray]) -> float:
        return float(np.mean([(np.abs(wav) >= 1).mean() for wav in wavs] or [0]))

    def silent(wavs: list[np.ndarray]) -> int:
        return sum(bool(wav.std() < _SILENT_RMS) for wav in wavs)

    if clipped(ours) > max(_CLIPPED_SOUND, _CLIPPED_ODDS * clipped(reference)):
        against = f", against {clipped(reference):.0%} in {whose}" if reference else ""
        yield Failure("Saturation", f"{clipped(ours):.0%} of the waveforms is clipped{against}.")
    if 2 * (silent(ours) - silent(reference)) >= len(ours):
        yield Failure("Silence", f"{silent(ours)} of {len(ours)} sounds are below -60 dB.")


def _discriminators_at_chance(run: Run) -> Iterator[Failure]:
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
