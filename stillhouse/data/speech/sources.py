"""The labels of a user's recordings: an id, a text, and what else their rows say."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ...base.errors import UserError
from ..audio.manifest import Recording
from ..sources.matching import cleaned
from ..sources.media import SPEECH, Listing, MediaFile
from .shards import OTHER_TEXTS, check_label

_OPTIONAL = ("language_id", "instruct", "text_pinyin", "clean_start_token_idx")
_STARTS = ("offset", "start", "start_time", "begin_time", "start_s")


class Spoken(NamedTuple):
    label: dict[str, Any]
    recording: Recording
    file: MediaFile | None = None  # unless it is built in


def spoken(recording: Recording, name: str) -> Spoken:
    """Label a built-in recording from its metadata."""
    notes = recording.notes() or {}
    kept = {key: notes[key] for key in ("text", *_OPTIONAL) if key in notes}
    return Spoken({"id": name, **kept}, recording)


def utterances_of(media: Sequence[MediaFile]) -> list[Spoken]:
    """Label each recording, or each of its rows if they have ids of their own."""
    found: dict[str, tuple[Spoken, Listing]] = {}
    for file in media:
        for listing, label in _labels(file):
            if (rival := found.get(label["id"])) and rival[1].table == listing.table:
                raise UserError(f"{listing.where} has the id {label['id']!r} a second time.")
            if rival:  # each table counts from its own start
                label["id"] = f"{_bare(file.name)}/{label['id']}"
            found[label["id"]] = Spoken(label, Recording(str(file.path), 0, 0), file), listing
    return [each for each, _ in found.values()]


def _labels(file: MediaFile) -> Iterator[tuple[Listing, dict[str, Any]]]:
    listings = [listing for listing in file.listings if listing.texts]
    for listing in listings:
        _refuse_part(listing, alone=len(listings) == 1)
    own_ids = not file.member and all(x.cells.get("id") not in (None, "") for x in listings)
    for listing in listings if own_ids else listings[:1]:
        cells = listing.cells
        text, *others = listing.texts if own_ids else file.texts
        label = {"id": cells["id"] if own_ids and listing.table else _name(file, listing)}
        label |= {"text": text} | {k: cells[k] for k in _OPTIONAL if cells.get(k) not in (None, "")}
        if str(start := label.get("clean_start_token_idx")).strip().isdecimal():  # as in a CSV
            label["clean_start_token_idx"] = int(str(start))
        yield listing, check_label(label | ({OTHER_TEXTS: others} if others else {}), listing.where)


def _name(file: MediaFile, listing: Listing) -> str:
    """An utterance's id: its name as its row gives it, if that tells it from the others."""
    at_top = listing.table and file.path.is_relative_to(listing.table.parent)
    at_top = at_top and file.path.relative_to(Path(str(listing.table)).parent) == Path(file.name)
    return _bare(cleaned(listing.name) if at_top and not file.member else file.name)


def _bare(name: str) -> str:
    path = PurePosixPath(name)
    return str(path.with_suffix("") if SPEECH.has(name) else path).lstrip("/")


def _refuse_part(listing: Listing, alone: bool) -> None:
    """Refuse a row for part of a recording, whose text is not that of the whole."""
    for key in _STARTS[:1] if alone else _STARTS:
        if str(listing.cells.get(key) or "").strip(" 0.:"):
            raise UserError(
                f"{listing.where} names a part of a recording, from {key}={listing.cells[key]}. "
                "Cut the parts into a file each first."
            )
