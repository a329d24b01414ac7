"""Scoring pictures: FD, KID, precision, recall and CLIP score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ..base.errors import UserError
from ..data.picture_files import read_picture
from ..data.sources.media import PICTURES, Medium
from ..metrics.distances import coverage, frechet_distance, kernel_distance
from . import networks
from .extraction import FeatureCache, batches, extract
from .folders import Folder, Sample
from .prompts import find_prompts
from .result import Options, Result

_LARGEST = 2048  # a larger picture is reduced as it is read
_BATCH_SIZE = 16
_NEIGHBOURS = 3
_ENOUGH = 100  # samples, for the scores that need no covariance
_SIZE_RATIO = 1.5


def score_pictures(fake: Folder, real: Folder, options: Options, result: Result) -> None:
    name = options.features or networks.DEFAULTS["pictures"]
    embedder = networks.picture_embedder(name, options.device)
    result.features = f"inception-v3 ({name})" if Path(name).expanduser().is_file() else name
    add_clip_score = clip_scorer(fake, PICTURES, lambda sample: [_read(sample)], options, result)

    def rows(pictures: Iterator[Tensor]) -> Tensor:
        """Each picture's side, and then its features."""
        return torch.cat(
            [
                torch.cat([torch.tensor([[x.shape[-1]] for x in batch]), embedder(batch)], dim=1)
                for batch in batches(pictures, _BATCH_SIZE)
            ]
        )

    ours = torch.cat(extract(fake, _read, rows))
    cache = FeatureCache("pictures", networks.identity(name))
    theirs = torch.cat(extract(real, _read, rows, cache))
    sides = [int(each[:, 0].median()) for each in (ours, theirs)]
    if max(sides) > _SIZE_RATIO * min(sides):
        result.warn(
            f"The samples are about {sides[0]} pixels wide and the real pictures {sides[1]}, which "
            f"the scores count as a difference. `stillhouse prepare images --size {min(sides)}` "
            "makes a folder of the larger ones at the smaller size."
        )
    compare(ours[:, 1:], theirs[:, 1:], options.device, result, with_kid=True)
    add_clip_score()


def compare(
    fake: Tensor, real: Tensor, device: torch.device, result: Result, with_kid: bool
) -> None:
    """Add the scores of two sets of features [N, D], with a row for each sample."""
    if (count := min(len(fake), len(real))) < 2:
        raise UserError(
            "A distance needs at least 2 readable samples on each side. There are "
            f"{len(fake)} samples and {len(real)} real ones."
        )
    if not (fake.isfinite().all() and real.isfinite().all()):
        raise UserError(f"{result.features} gives features that are NaN or infinite.")
    fake, real = fake.to(device, torch.float64), real.to(device, torch.float64)
    result.scores["fd"] = frechet_distance(fake, real)
    result.check_covariance("fd", count, fake.shape[1])
    others = {"kid": kernel_distance(fake, real)} if with_kid else {}
    if count > _NEIGHBOURS:
        others["precision"] = coverage(fake, real, _NEIGHBOURS)
        others["recall"] = coverage(real, fake, _NEIGHBOURS)
    else:
        result.leave_out(["precision", "recall"], f"each side needs {_NEIGHBOURS + 1} samples")
    result.scores |= others
    result.check_count(list(others), count, _ENOUGH)


def clip_scorer(
    folder: Folder,
    medium: Medium,
    pictures_of: Callable[[Sample], Sequence[Tensor]],
    options: Options,
    result: Result,
) -> Callable[[], None]:
    """Find the captions and load CLIP now, so that mistakes show early. Returns the scoring."""
    prompts, flag = find_prompts(folder, medium, options.captions, result), "--clip-model"
    if not prompts.texts:
        result.leave_out(["clip_score"], prompts.lack, warn=bool(options.clip_model))
        return lambda: None
    model = networks.optional(
        *("clip_score", flag, options.clip_model, networks.DEFAULTS[flag]),
        lambda name: networks.clip(name, options.device),
        result,
    )

    def scores(pairs: Iterator[tuple[Sequence[Tensor], str]]) -> Tensor:
        assert model
        found = []
        for batch in batches(pairs, _BATCH_SIZE):
            pictures, texts = zip(*((x, text) for xs, text in batch for x in xs), strict=True)
            found.append(model.score(pictures, texts).view(len(batch), -1).mean(dim=1))
        return torch.cat(found)

    def add() -> None:
        own = replace(folder, samples=[s for s in folder.readable if s.name in prompts.texts])
        if model and own.samples:
            each = torch.cat(
                extract(own, lambda s: (pictures_of(s), prompts.texts[s.name]), scores)
            )
            result.scores["clip_score"] = float(each.double().mean())
            result.counts["clip_score"] = len(each)
        elif model:
            result.leave_out(["clip_score"], "no readable sample has a caption", warn=True)

    return add


def _read(sample: Sample) -> Tensor:
    """A picture's central square, at its own size."""
    if sample.pixels:
        return sample.pixels()
    return read_picture(sample.path, _LARGEST, pad=False, enlarge=False).pixels
