"""OmniVoice's sampler: all cells start masked, and each step fixes the surest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..base.finite import checked
from ..base.rng import seed_from
from ..base.schema import Count, NonNegative, Positive
from ..models.token_choice import Choice, drawn
from ..models.tts.packed import packed
from .path import shifted

if TYPE_CHECKING:  # it needs the audio extra
    from ..models.tts.network import SpeechModel

_TOP_SHARE = 0.1


class Request(NamedTuple):
    text: np.ndarray  # token ids
    prompt: np.ndarray  # codes [K, P], which begin the audio
    frames: int  # to follow them
    key: object  # of its randomness


@dataclass(frozen=True)
class Unmasking:
    steps: Count = 32
    guidance: NonNegative = 3.0
    shift: Positive = 0.1
    layer_penalty_factor: NonNegative = 5.0
    position_temperature: NonNegative = 5.0
    temperature: NonNegative = 0.0

    def counts(self, cells: int) -> list[int]:
        """How many cells each step reveals."""
        times = [shifted(i / self.steps, self.shift) for i in range(self.steps + 1)]
        counts = list[int]()
        for now, following in pairwise(times[:-1]):
            counts.append(min(math.ceil(cells * (following - now)), cells - sum(counts)))
        return [*counts, cells - sum(counts)]

    def __call__(self, model: "SpeechModel", requests: Sequence[Request]) -> list[np.ndarray]:
        """Generate each request's codes [K, frames]. Every step is one pass, for all requests."""
        books = model.config.codebooks
        codes = [np.zeros((books, each.frames), dtype=np.int64) for each in requests]
        masks = [np.ones(own.shape, dtype=bool) for own in codes]
        rngs = [np.random.default_rng(seed_from(each.key)) for each in requests]
        for counts in zip(*(self.counts(own.size) for own in codes), strict=True):
            predictions = self._predictions(model, requests, codes, masks)
            for own, masked, p, count, rng in zip(
                codes, masks, predictions, counts, rngs, strict=True
            ):
                layers, frames = masked.nonzero()
                sureness = checked(p.amax(dim=1).cpu()).numpy() - self.layer_penalty_factor * layers
                noise = self.position_temperature * rng.gumbel(size=len(layers))
                chosen = np.argsort(-(sureness + noise), kind="stable")[:count]
                choice = Choice(1, self.temperature, math.ceil(_TOP_SHARE * p.shape[1]))
                uniform = torch.from_numpy(rng.random(count, dtype=np.float32)).to(p.device)
                tokens = drawn(checked(choice.probabilities(p[torch.from_numpy(chosen)])), uniform)
                own[layers[chosen], frames[chosen]] = tokens.cpu().numpy()
                masked[layers[chosen], frames[chosen]] = False
        return codes

    def _predictions(
        self,
        model: "SpeechModel",
        requests: Sequence[Request],
        codes: list[np.ndarray],
        masks: list[np.ndarray],
    ) -> list[Tensor]:
        """The guided log-probabilities of each request's masked cells, a codebook at a time."""
        documents = [
            (text, np.hstack([prompt, own]), np.pad(masked, ((0, 0), (prompt.shape[1], 0))))
            for (text, prompt, *_), own, masked in zip(requests, codes, masks, strict=True)
        ]
        if self.guidance != 1:  # without conditions, the model sees the new frames alone
            documents += [(np.zeros(0, np.int64), *pair) for pair in zip(codes, masks, strict=True)]
        inputs = packed(documents, model.config, next(model.parameters()).device)
        sizes = np.stack([masked.sum(axis=1) for _, _, masked in documents], axis=1).tolist()
        by_book = (x.split(own) for x, own in zip(model(inputs), sizes, strict=True))
        p = [torch.cat(parts).log_softmax(dim=1) for parts in zip(*by_book, strict=True)]
        if self.guidance == 1:
            return p
        pairs = zip(p[: len(requests)], p[len(requests) :], strict=True)
        return [b.lerp(c, self.guidance).log_softmax(dim=1) for c, b in pairs]
