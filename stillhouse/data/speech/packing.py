"""Shuffling documents and packing them into rows of one length, a window at a time."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ...base.errors import UserError
from ...base.rng import seed_from
from .documents import Document, Masking, Speller
from .shards import Corpus, Utterance

_LOOKAHEAD = 256  # beyond those that would fill a pack


def packs_of(lengths: Sequence[int], room: int) -> Iterator[list[int]]:
    """Pack items into `room`: the first that waits, and the earliest others that fill it best."""
    waiting, within = deque(range(len(lengths))), (2 << room) - 1
    while waiting:
        sums, passed = [1 << lengths[first := waiting.popleft()]], []  # bit n: n can be reached
        total = extra = 0
        while waiting and not sums[-1] >> room and extra < _LOOKAHEAD:
            passed.append(waiting.popleft())
            sums.append((sums[-1] | sums[-1] << lengths[passed[-1]]) & within)
            total += lengths[passed[-1]]
            extra += total > room
        left, pack = sums[-1].bit_length() - 1, [first]
        for index, before in zip(reversed(passed), islice(reversed(sums), 1, None), strict=True):
            if before >> left & 1:
                waiting.appendleft(index)
            else:
                pack.append(index)
                left -= lengths[index]
        yield pack


@dataclass(frozen=True)
class Packer:
    masking: Masking
    spell: Speller
    codebooks: int  # the first so many
    batch_tokens: int

    def __call__(
        self, utterances: Iterable[Utterance], key: object
    ) -> tuple[list[list[Document]], list[str]]:
        """Mask, shuffle and pack utterances by `key`. Also returns the ids of the overlong ones."""
        rng, documents, overlong = np.random.default_rng(seed_from(key)), [], []
        for label, codes in utterances:
            document = self.masking(Utterance(label, codes[: self.codebooks]), self.spell, rng)
            if document.length > self.batch_tokens:
                overlong.append(label["id"])
            elif document.length:
                documents.append(document)
        documents = [documents[i] for i in rng.permutation(len(documents))]
        packs = packs_of([each.length for each in documents], self.batch_tokens)
        return [[documents[i] for i in pack] for pack in packs], overlong


@dataclass(frozen=True)
class Windows:
    """Packs a corpus by windows. Window n depends only on the n-th `size` examples read."""

    corpus: Corpus
    packer: Packer
    size: int
    key: tuple[int, ...]

    def __getitem__(self, number: int) -> tuple[list[list[Document]], list[str]]:
        utterances = self.corpus.span(number * self.size, (number + 1) * self.size, self.key)
        packs, overlong = self.packer(utterances, (self.key, "window", number))
        if not packs:
            raise UserError(
                f"None of {self.size} examples in a row fits batch_tokens="
                f"{self.packer.batch_tokens}. Raise that."
            )
        return packs, overlong
