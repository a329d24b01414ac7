"""Scoring sounds: FAD, and for recordings that share a name, SI-SNR, STOI and mel distance."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.extras import need
from ..base.progress import tracked
from ..builders.audio.metrics import get_fad
from ..config.audio_schema import PretrainedConfig
from ..data.audio.files import converted, converted_pieces, read_audio
from ..data.skips import some_of
from ..data.sources.matching import loose
from ..metrics.audio import SISNR, STOI, Clip, MelDistance
from ..metrics.distances import frechet_of_moments, moments
from ..metrics.embedders import Pretrained
from . import networks
from .extraction import FeatureCache, extract
from .folders import Folder, Sample
from .result import Options, Result
from .speech import ENOUGH, Speech

_PIECE_S = 300  # of a long recording, embedded at a time: a whole number of any model's windows
_ENOUGH_FILES = 100  # for FAD, since the vectors of one recording are alike
_SLACK_S = 0.1  # what a codec may add to a recording's length


def score_sounds(fake: Folder, real: Folder, options: Options, result: Result) -> None:
    need("soundfile")
    result.features = name = options.features or networks.DEFAULTS["sounds"]
    model = PretrainedConfig(model=str(networks.folder_of(name)))
    embedder = get_fad(model, options.device).embed
    assert isinstance(embedder, Pretrained)
    rate, pairs = embedder.extractor.sampling_rate, _pairs(fake.samples, real.samples)
    speech = Speech(fake, real, pairs, options, result)

    def read(sample: Sample) -> Tensor:
        pieces = list(converted_pieces(sample.path, rate, 1)) if sample.path.stat().st_size else []
        if not sum(piece.numel() for piece in pieces):
            raise ValueError("it is empty")
        return torch.cat(pieces, dim=1)

    def summed(wavs: Iterator[Tensor]) -> Tensor:
        pieces = (piece for wav in wavs for piece in wav.split(_PIECE_S * rate, dim=1))
        return sum((moments(embedder(piece, rate)) for piece in pieces), torch.zeros(()))

    ours = torch.stack(extract(fake, read, summed)).sum(dim=0)
    cache = FeatureCache("sounds", networks.identity(name))
    theirs = torch.stack(extract(real, read, summed, cache)).sum(dim=0)
    if (vectors := int(min(ours[-1, -1], theirs[-1, -1]))) < 2:
        raise UserError(f"FAD needs at least 2 of {name}'s embeddings on each side. Add sounds.")
    if not (ours.isfinite().all() and theirs.isfinite().all()):
        raise UserError(f"{name} gives features that are NaN or infinite.")
    result.scores["fd"] = frechet_of_moments(ours, theirs)
    result.check_covariance("fd", vectors, len(ours) - 1, of="embedded frames")
    result.check_count(["fd"], min(len(fake.readable), len(real.readable)), _ENOUGH_FILES)
    both = [(s, pairs[s]) for s in fake.readable if s in pairs]
    _score_pairs([pair for pair in both if pair[1].name not in real.unreadable], fake, result)
    speech.score()


def _pairs(fake: Sequence[Sample], real: Sequence[Sample]) -> dict[Sample, Sample]:
    """Match samples to real recordings: by path, by that without its suffix, or else by stem."""
    keys: list[Callable[[Path], object]] = [str, lambda p: p.with_suffix(""), lambda p: p.stem]
    pairs: dict[Sample, Sample] = {}
    for key in keys:
        groups = defaultdict[str, tuple[list[Sample], list[Sample]]](lambda: ([], []))
        for side, samples in enumerate((fake, real)):
            for sample in samples:
                groups[loose(key(Path(sample.name)))][side].append(sample)
        pairs = {a[0]: b[0] for a, b in groups.values() if len(a) == len(b) == 1} | pairs
    return pairs


def _score_pairs(pairs: Sequence[tuple[Sample, Sample]], fake: Folder, result: Result) -> None:
    if not pairs:
        result.leave_out(["sisnr", "stoi", "mel"], "no sample has a real recording of its name")
        return
    measures, uneven = [SISNR(), STOI(), MelDistance()], []
    sums = torch.zeros(len(measures), 2, dtype=torch.float64)
    for ours, theirs in tracked(pairs, "Comparing", "pairs"):
        (estimate, own_rate), (reference, rate) = read_audio(ours.path), read_audio(theirs.path)
        channels = len(reference) if len(estimate) == len(reference) else 1
        wavs = (
            converted(estimate, own_rate, rate, channels),
            converted(reference, rate, rate, channels),
        )
        shorter, longer = sorted(wav.shape[1] for wav in wavs)
        uneven += [ours.name] if longer - shorter > _SLACK_S * rate else []
        if shorter > 1:
            clip = Clip(wavs[0][:, :shorter], wavs[1][:, :shorter], rate)
            sums += torch.tensor([measure.tally(clip) for measure in measures], dtype=sums.dtype)
    for measure, (total, count) in zip(measures, sums.tolist(), strict=True):
        if count:
            result.scores[measure.name], result.counts[measure.name] = total / count, int(count)
        else:
            result.leave_out([measure.name], "every pair is silent or too short", warn=True)
    result.check_count([m.name for m in measures if m.name in result.scores], len(pairs), ENOUGH)
    if alone := sorted({s.name for s in fake.readable} - {ours.name for ours, _ in pairs}):
        result.warn(
            f"{len(alone):,} samples have no real recording to pair with: {some_of(alone)}."
        )
    if uneven:
        result.warn(
            f"{len(uneven):,} pairs differ in length, and were cut to the shorter: "
            f"{some_of(uneven)}. sisnr, stoi and mel mean something only for aligned recordings."
        )
