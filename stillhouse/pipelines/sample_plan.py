"""The samples that a list of prompts asks for: each one's seed, and the name of its file."""

import logging
import re
import zlib
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..base.errors import UserError
from ..data.prompts import Prompt

logger = logging.getLogger(__name__)

Names = Literal["vbench", "geneval"]

_WORDS_LETTERS = 40
_STEM_BYTES = 244  # of the 255 in a file's name, which also holds an index and a suffix
_UNSAFE = re.compile(r"^\.|[/\x00-\x1f\ud800-\udfff]")
_MAX_SEED = 2**63 - 1


@dataclass(frozen=True)
class Request:
    """A prompt, with the options to sample it under, and its first seed if its row gives one."""

    prompt: Prompt
    options: Mapping[str, Any]
    seed: int | None = None
    id: str | None = None  # which names its file


@dataclass(frozen=True)
class Sample:
    file: str  # in the folder
    request: Request
    seed: int


def plan(
    requests: Sequence[Request], total: int, seed: int | None, names: Names | None, suffix: str
) -> list[Sample]:
    """Share out `total` samples among the requests. A larger total only adds to them.

    A prompt's seeds count up from `seed`, or else from the prompt's CRC-32, so that no two
    prompts share their noise. The rows of a repeated prompt take its seeds in turn.
    """
    turns = _turns([(r.prompt.caption, r.seed, *sorted(r.options.items())) for r in requests])
    stems = _stems(requests, names, suffix)
    stem_turns, samples, taken = _turns(stems), [], dict[str, Request]()
    for number, (request, stem) in enumerate(zip(requests, stems, strict=True)):
        first = _checksum(request.prompt.caption) if seed is None else seed
        for k in range(len(range(number, total, len(requests)))):
            if names == "geneval":
                name = f"{number:05d}/samples/{k:04d}"
            elif names == "vbench":
                name = f"{stem}-{stem_turns[number](k)}"
            elif request.id:
                name = f"{stem}-{k}" if k else stem
            elif request.prompt.caption or len(requests) > 1:
                name = f"{number:05d}_{stem}_{k:04d}"
            else:
                name = f"{k:06d}"
            own = first + turns[number](k) if request.seed is None else request.seed + k
            if abs(own) > _MAX_SEED:
                raise UserError(f"The seed {own} is too large: the limit is {_MAX_SEED}.")
            if (rival := taken.setdefault(name, request)) is not request:
                raise UserError(
                    f"{rival.prompt.where} and {request.prompt.where} would both be written to "
                    f"{name}{suffix}. Give them different ids."
                )
            samples.append(Sample(name + suffix, request, own))
    return samples


def notes_of(samples: Sequence[Sample], names: Names | None) -> dict[str, dict[str, Any]]:
    """The JSON files that a benchmark expects beside the samples: for GenEval, each one's row."""
    if names != "geneval":
        return {}
    prompts = {sample.file.partition("/")[0]: sample.request.prompt for sample in samples}
    return {f"{n}/metadata.jsonl": p.cells | {"prompt": p.caption} for n, p in prompts.items()}


@dataclass(frozen=True)
class _Turn:
    """A row's place among the rows that equal it, which count in turn."""

    place: int
    among: int

    def __call__(self, k: int) -> int:
        return self.place + k * self.among


def _turns(keys: Sequence[Hashable]) -> list[_Turn]:
    totals, seen, turns = Counter(keys), Counter[Hashable](), []
    for key in keys:
        turns.append(_Turn(seen[key], totals[key]))
        seen[key] += 1
    return turns


def _stems(requests: Sequence[Request], names: Names | None, suffix: str) -> list[str]:
    """The part of each request's file names that comes from its prompt or its id."""
    stems, changed = [], []
    for request in requests:
        prompt = request.prompt
        if names == "vbench":
            wanted = prompt.typed or prompt.caption
        elif request.id and not names:
            wanted = re.sub(rf"(?<=.){re.escape(suffix)}$", "", request.id, flags=re.IGNORECASE)
        else:
            wanted = "_".join(re.findall(r"\w+", prompt.caption))[:_WORDS_LETTERS].rstrip("_")
        stems.append(_safe(wanted))
        if stems[-1] != wanted:
            changed.append((prompt.where, stems[-1]))
    if changed:
        logger.warning(
            "%d prompt(s) or id(s) cannot be a file's name, so a benchmark will not find their "
            "files by name. The first, of %s, becomes %r.",
            *(len(changed), *changed[0]),
        )
    return stems


def _safe(text: str) -> str:
    """A text as part of a visible file's name. One that must change ends in its checksum."""
    safe = _UNSAFE.sub("_", text)
    if safe == text and len(text.encode()) <= _STEM_BYTES:
        return text
    tag = f"~{_checksum(text):08x}"
    return safe.encode()[: _STEM_BYTES - len(tag)].decode(errors="ignore") + tag


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))
