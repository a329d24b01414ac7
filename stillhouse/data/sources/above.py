"""Captions and splits that are kept outside the source: in the folders above it, or beside it."""

import functools
import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...base import files, reading
from ...base.errors import UserError
from ..prepared import is_prepared
from ..tables import suffix_of
from .caption_tables import Table, with_parallel_list
from .inventory import Inventory, listed
from .matching import Finder
from .media import Choices, MediaFile
from .names import is_inner_folder, is_text_folder, speaks_of_captions, speaks_of_texts, split_in
from .sidecars import find_sidecars

logger = logging.getLogger(__name__)

_SOUGHT = 200  # stems, of which a table must hold one to be read


def _is_ours(path: Path) -> bool:
    """Whether a file is one that `prepare` wrote, into a folder around its source."""
    return path.name.startswith(("skipped", "sources.json")) and is_prepared(path.parent)


class Surroundings:
    """The files around a source. They may be about other data, so they count only if they fit."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.medium, self.media = inventory, inventory.medium, inventory.media
        self.root, self._ours = inventory.root, set(inventory.media)
        some = self.media[:: max(len(self.media) // _SOUGHT, 1)]
        self._stems = [os.fsencode(file.path.stem) for file in some]
        self._finder = Finder(lambda: self.media, self.medium, anywhere=False)
        self._wider = Finder(lambda: [*self.media, *self._near], self.medium, anywhere=False)
        self.levels = [inventory.source.parent, *inventory.source.parents[1:2]]

    def tables(self, with_texts: bool) -> list[Table]:
        """Read the nearest tables about the source's files: all, or only those named as splits."""
        choices = self.inventory.choices if with_texts else Choices("none")
        for above in self.levels:
            paths = [path for each in (above, *self._text_folders(above)) for path in listed(each)]
            paths = [path for path in paths if path != self.inventory.chosen and not _is_ours(path)]
            wanted = [p for p in self.inventory.candidates(paths) if with_texts or split_in(p.name)]
            tables = list(filter(None, (self._read(path, above, choices) for path in wanted)))
            if with_texts:
                spare = {p for p in paths if speaks_of_captions(p.name)} - {t.path for t in tables}
                tables = [with_parallel_list(table, spare, None) for table in tables]
            if tables:
                return tables
        return []

    def sidecars(self) -> dict[MediaFile, list[Path]]:
        """Find sidecars in a folder such as `captions`, beside the source."""
        if not (folders := self._text_folders(self.levels[0])):
            return {}
        texts = dict.fromkeys(path for each in folders for path in files.visible_files(each))
        found = find_sidecars([*self.media, *self._near], texts, self.medium.sidecars, None)
        return {file: paths for file, paths in found.items() if file in self._ours}

    def _text_folders(self, above: Path) -> list[Path]:
        named = (p for p in listed(above, folders=True) if is_text_folder(p.name))
        return [p for p in named if not files.visible_files(p, self.medium.suffixes)]

    @functools.cached_property
    def _near(self) -> list[MediaFile]:
        """The media around the source, which a text outside it may be about instead."""
        beside = set(listed(self.levels[0], folders=True)) - {self.inventory.source}
        inner = (path for each in beside for path in listed(each, folders=True))
        paths = (path for each in {*self.levels, *beside, *inner} for path in listed(each))
        return [MediaFile(path) for path in paths if self.medium.has(path.name)]

    def _read(self, path: Path, above: Path, choices: Choices) -> Table | None:
        read = functools.partial(self.inventory.read, path, scope=above, choices=choices)
        table = read(self._finder) if self._is_named_in(path) else None
        if table and not self._is_convincing(table, above):
            logger.warning("%s may be about these files. If so, name it with --captions.", path)
        elif table:
            table = read(self._wider, needed=True)
            if table and (own := [each for each in table.listed if each[0] in self._ours]):
                return replace(table, listed=own, strays=[])
        self.inventory.unread.pop(path, None)
        return None

    def _is_named_in(self, path: Path) -> bool:
        """Whether a file may name one of ours, which is quicker to tell than it is to parse."""
        if suffix_of(path) == ".parquet":
            return True
        with suppress(UserError):
            content = reading.read_bytes(path, reading.LIST_BYTES).replace(b"\0", b"")  # of UTF-16
            return any(stem in content or not stem.isascii() for stem in self._stems)
        return False

    def _is_convincing(self, table: Table, above: Path) -> bool:
        """Whether a table names our files by more than chance, as a row's number might."""
        file, listing = table.listed[0]
        name = Path(listing.name.strip().replace("\\", "/"))
        if len(name.parts) > 1:
            return True
        if above != self.levels[0] and not is_inner_folder(self.levels[0].name):
            return False
        if name.suffix.lower() == file.path.suffix.lower() or not name.stem.isdecimal():
            return True
        titles = (table.path.stem, *set(table.columns.names) - {"description", "label"})
        return any(map(speaks_of_texts, titles))
