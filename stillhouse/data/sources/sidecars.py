"""Captions that are kept in a small file for each media file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...base import reading
from ...base.errors import UserError
from ..rows import OtherTable, column_name, tidy
from . import corpora
from .columns import is_prose, texts_in
from .matching import loose
from .media import Choices, Listing, MediaFile, Medium
from .names import is_text_folder

_NO_CAPTIONS = ("title", "artist", "name", "genre", "moods", "keywords", "instrument", "key")

Contents = Mapping[Path, bytes | None]  # files, with their content if they are inside a tar


def read_caption(path: Path, content: bytes | None = None) -> str:
    text = reading.read_text(path) if content is None else reading.decoded(content, path)
    return tidy(corpora.sidecar_text(text, path))


def read_sidecar(path: Path, content: bytes | None, medium: Medium, choices: Choices) -> Listing:
    """Read a sidecar. Raises `OtherTable` for JSON that is broken, or whose caption is unclear."""
    if path.suffix.lower() != ".json":
        texts = filter(None, [read_caption(path, content)])
        return Listing(None, str(path), "", {}, tuple(texts))
    try:
        text = reading.read_text(path) if content is None else reading.decoded(content, path)
        found = reading.parse_json(text, path)
        cells = found if isinstance(found, dict) else {"text": found}
        cells = {column_name(key): value for key, value in cells.items()}
        keys = (column_name(choices.text_column),) if choices.text_column else medium.json_keys
        options = (texts_in(cells[key], str(path), key) for key in keys if key in cells)
        captions = [x for x in next(filter(None, options), []) if x.lower() not in ("none", "nan")]
    except UserError as error:
        raise OtherTable(path, f"cannot be read: {str(error).rstrip('.')}") from None
    unknown = [
        key for key, value in cells.items() if _holds_prose(value) and key not in _NO_CAPTIONS
    ]
    if unknown and cells.keys().isdisjoint(keys):
        raise OtherTable(path, f"has no key such as {keys[0]}. It has: {', '.join(unknown)}")
    return Listing(None, str(path), "", cells, tuple(dict.fromkeys(captions)))


def _holds_prose(value: object) -> bool:
    return any(map(_holds_prose, value.values())) if isinstance(value, dict) else is_prose(value)


def find_sidecars(
    media: Sequence[MediaFile], others: Contents, suffixes: Sequence[str], folder: Path | None
) -> dict[MediaFile, list[Path]]:
    """Find each file's sidecars, best first: beside it, or else in a parallel folder of texts.

    With a `folder`, only those in there count.
    """
    by_stem = defaultdict(list)
    for rank, suffix in enumerate(suffixes):
        for path in others:
            if (name := str(path)).lower().endswith(suffix):
                by_stem[loose(name[: -len(suffix)])].append((rank, path))
    found: dict[MediaFile, list[Path]] = {}
    for file in media if by_stem and not folder else ():
        whole = loose(file.path)
        ranked = [*by_stem.get(whole, ()), *by_stem.get(whole.rpartition(".")[0], ())]
        if ranked:  # where two names differ only in case, each has its own
            exact = [each for each in ranked if each[1].name.startswith(file.path.stem)]
            found[file] = [path for _, path in sorted(exact or ranked, key=lambda each: each[0])]
    taken = {path for paths in found.values() for path in paths}
    apart = {k: [path for _, path in own] for k, own in by_stem.items() if own[0][1] not in taken}
    return found | _in_parallel([file for file in media if file not in found], apart, folder)


def _in_parallel(
    media: Sequence[MediaFile], texts: dict[str, list[Path]], folder: Path | None
) -> dict[MediaFile, list[Path]]:
    """Match `wavs/p1/a.wav` to `txt/p1/a.txt`. A text that fits two folders' files fits none."""
    if folder:
        start = len(loose(folder))
        places = {stem[start:]: stem for stem, own in texts.items() if folder in own[0].parents}
    else:
        places = {
            key: stem for stem in texts for name, key in _less_one(stem) if is_text_folder(name)
        }
    takers = defaultdict(list)
    for file in media if places else ():
        stem = corpora.sidecar_stem(loose(file.path.with_suffix("")))
        if folder:
            keys = [stem[n:] for n, letter in enumerate(stem) if letter == "/"]
        else:
            keys = [stem, *(key for _, key in _less_one(stem))]
        if key := next((key for key in keys if key in places), None):
            takers[places[key]].append(file)
    return {
        file: texts[stem]
        for stem, own in takers.items()
        if len({file.path.parent for file in own}) == 1
        for file in own
    }


def _less_one(path: str) -> Iterator[tuple[str, str]]:
    """Yield each of a path's last three folders, and the path without it."""
    parts = path.split("/")
    for place in range(len(parts) - 2, max(len(parts) - 5, 0), -1):
        yield parts[place], "/".join(parts[:place] + parts[place + 1 :])
