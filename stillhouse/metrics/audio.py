"""The base class of audio measures, and those that compare a reconstruction with its original."""

import functools
import logging
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ..base.errors import UserError
from ..base.extras import need
from ..data.audio.files import converted
from ..losses.sisnr import sisnr
from ..losses.spectra import Mel, MelConfig

logger = logging.getLogger(__name__)

Tally = tuple[float, ...] | Tensor  # what adds up over clips: usually a sum, and what it is over
NOTHING = (0.0, 0.0)  # for a clip that a measure does not apply to


class Clip(NamedTuple):
    estimate: Tensor  # [C, T] on the CPU
    reference: Tensor
    sample_rate: int
    text: str | None = None  # what is said in it, or its caption

    @property
    def is_silent(self) -> bool:
        """Whether the reference is silent, in which case a ratio to it means nothing."""
        return bool((self.reference - self.reference.mean(-1, keepdim=True)).abs().max() < 1e-7)

    def mono(self, sample_rate: int) -> tuple[Any, Any]:
        """The estimate and the reference, as arrays at that rate."""
        estimate, reference = (converted(x, self.sample_rate, sample_rate, 1) for x in self[:2])
        return estimate[0].numpy(), reference[0].numpy()


class Measure:
    """A score from sums over clips. `update` and `compute` keep those, for use outside a solver."""

    name: str
    embedder: str | None = None  # scores through different ones cannot be compared
    needs_text = False
    paired = True  # it matters which reference an estimate has,
    aligned = True  # and they must have one length
    _sums = torch.zeros((), dtype=torch.float64)

    def tally(self, clip: Clip) -> Tally:
        raise NotImplementedError

    def scores(self, sums: Tensor) -> dict[str, float]:
        """Turn summed tallies, which are not all zeros, into scores."""
        return {self.name: float(sums[0] / sums[1])}

    def update(self, estimates: Tensor, references: Tensor, sample_rate: int) -> None:
        """Add a batch of estimates and their references, both [B, C, T]."""
        axes = 3 if self.aligned else 1
        if (
            not estimates.ndim == references.ndim == 3
            or estimates.shape[:axes] != references.shape[:axes]
        ):
            shapes = f"{list(estimates.shape)} and {list(references.shape)}"
            raise UserError(f"{self.name} takes two matching batches [B, C, T], not {shapes}.")
        pairs = zip(estimates.detach().cpu(), references.detach().cpu(), strict=True)
        self._add(Clip(*pair, sample_rate) for pair in pairs)

    def _add(self, clips: Iterable[Clip]) -> None:
        self._sums = self._sums + tallies([self], list(clips))[0]

    def compute(self) -> Any:
        """The score over all ranks, or several by name. Every rank must call it."""
        sums: list[Any] = [self._sums]
        if dist.is_initialized():
            dist.all_gather_object(sums := [None] * dist.get_world_size(), self._sums)
        if not (scores := scores_of([self], [functools.reduce(torch.add, sums)])):
            raise UserError(f"{self.name} has had no clip that it can score, or too few.")
        return scores if len(scores) > 1 else scores[self.name]


def tallies(measures: Sequence[Measure], clips: Sequence[Clip]) -> list[Tensor]:
    """Each measure's sums over the clips."""
    zero = torch.zeros((), dtype=torch.float64)
    return [
        sum((torch.as_tensor(measure.tally(clip), dtype=zero.dtype) for clip in clips), zero)
        for measure in measures
    ]


def scores_of(
    measures: Sequence[Measure], totals: Sequence[Tensor], baseline: str | None = None
) -> dict[str, float]:
    """The measures' scores, from the sums that `tallies` gives."""
    scores: dict[str, float] = {}
    for measure, sums in zip(measures, totals, strict=True):
        scores |= (found := measure.scores(sums) if sums.any() else {})
        if not found:
            logger.warning("Too few clips have what %s needs.", measure.name)
    return {f"{baseline}/{k}" if baseline else k: value for k, value in scores.items()}


class SISNR(Measure):
    """SI-SNR in dB over the whole clip, at any loudness. Higher is better."""

    name = "sisnr"

    def tally(self, clip: Clip) -> Tally:
        if clip.is_silent:
            return NOTHING
        estimate, reference = (x.double().flatten() for x in clip[:2])
        if not estimate.std():  # which holds none of the signal
            return -100.0, 1
        return float(sisnr(estimate / estimate.norm(), reference / reference.norm(), 1e-10)), 1


class MelDistance(Measure):
    name = "mel"

    def tally(self, clip: Clip) -> Tally:
        distance = Mel(MelConfig(sample_rate=clip.sample_rate))
        return float(distance(clip.estimate[None], clip.reference[None])), 1


class STOI(Measure):
    """Intelligibility (Taal et al., 2011), for clips with at least 0.4 s of sound."""

    name = "stoi"

    def __init__(self) -> None:
        self._stoi = need("pystoi").stoi

    def tally(self, clip: Clip) -> Tally:
        if clip.is_silent or clip.reference.shape[-1] < 0.4 * clip.sample_rate:
            return NOTHING
        estimate, reference = clip.mono(clip.sample_rate)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            score = float(self._stoi(reference, estimate, clip.sample_rate))
        return NOTHING if any("Not enough" in str(w.message) for w in caught) else (score, 1)


@dataclass(frozen=True)
class ViSQOLConfig:
    mode: Literal["audio", "speech"]
    model: str | None  # the file of an SVR model; None: the stock one


class ViSQOL(Measure):
    """MOS-LQO, from 1 to 5 (Chinen et al., 2020, arXiv:2004.09584), for clips of 1 s or more."""

    name = "visqol"

    def __init__(self, config: ViSQOLConfig) -> None:
        self._api = need("visqol").VisqolApi()
        self._rate = 48_000 if config.mode == "audio" else 16_000
        try:
            self._api.create(config.mode, config.model, use_lattice_model=False)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot start ViSQOL: {error}") from None

    def tally(self, clip: Clip) -> Tally:
        if clip.is_silent or clip.reference.shape[-1] < clip.sample_rate:
            return NOTHING
        if not clip.estimate.isfinite().all():
            return torch.nan, 1
        estimate, reference = (x.astype(float) for x in clip.mono(self._rate))
        return float(self._api.measure_from_arrays(reference, estimate, self._rate).moslqo), 1
