"""Listing a source's media, and reading every table that names them."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base import files, reading
from ...base.errors import UserError
from ..prepared import INDEX
from ..rows import OtherTable
from ..tables import suffix_of
from . import corpora
from .archives import is_tar, list_parquet, list_tar
from .caption_tables import (
    Table,
    is_standard,
    may_be_table,
    read_table,
    table_of,
    with_parallel_list,
)
from .matching import Finder
from .media import Choices, MediaFile, Medium
from .names import is_inner_folder, is_text_folder, speaks_of_texts
from .sidecars import find_sidecars

_SOUGHT = 20  # names, of which a table above the source must hold one to be read


class Inventory:
    """A source's media, sidecars and tables. `unread` has the reason for each table that is not."""

    def __init__(self, source: Path, medium: Medium, choices: Choices, out: Path | None) -> None:
        self.medium, self.choices = medium, choices
        self.root = source if source.is_dir() else source.parent
        self.media: list[MediaFile] = []
        self.others: dict[Path, bytes | None] = {}
        self.tables: list[Table] = []
        self.unread: dict[Path, str] = {}
        self.passed_over: set[Path] = set()
        self.chosen, self._suffixes, self._sidecar_folder = self._captions(source)
        for path in _walk(source, out) if source.is_dir() else [source]:
            self._add(path)
        self.is_list = not self.media  # so its tables say which files there are
        self.sidecars = self._sidecars()
        self._read_tables(source)
        if self.is_list:
            self.media = list(dict.fromkeys(f for table in self.tables for f, _ in table.listed))
            if not any(table.columns.names for table in self.tables):
                beside = {file.path.parent for file in self.media}
                self.sidecars = self._sidecars(path for each in beside for path in _listed(each))

    def _captions(self, source: Path) -> tuple[Path | None, tuple[str, ...], Path | None]:
        """Interpret `--captions`: as a table, as the sidecars' suffix, or as their folder."""
        if not (text := self.choices.captions):
            return None, self.medium.sidecars, None
        for base in (Path.cwd(), self.root):
            if (path := Path(os.path.normpath(base / Path(text).expanduser()))).is_dir():
                return None, self.medium.sidecars, path
            if path.is_file():
                return path, (), None
        if re.fullmatch(r"\*?([._-][\w.-]+|\w+)", text):
            suffix = text.lstrip("*").lower()
            return None, (suffix if suffix[0] in "._-" else f".{suffix}",), None
        raise UserError(f"--captions {text} is no table, no folder, and no suffix such as .txt.")

    def _add(self, path: Path) -> None:
        if self.medium.has(path.name):
            self.media.append(MediaFile(path))
        elif is_tar(path):
            content = list_tar(path, self.medium)
            self.media += content.media
            self.others |= content.others if content.media else {path: None}
        elif path.suffix.lower() == ".parquet" and (
            rows := list_parquet(path, self.medium, self.choices.file_column)
        ):
            self.media += [file for file, _ in rows]
            matched = [(file, "", row) for file, row in rows]
            self.tables.append(table_of(path, matched, None, self.medium, self._choices_for(path)))
        else:
            self.others[path] = None

    def _sidecars(self, more: Iterable[Path] = ()) -> dict[MediaFile, list[Path]]:
        folder = self._sidecar_folder
        others = self.others | dict.fromkeys([*more, *(_walk(folder, None) if folder else ())])
        return find_sidecars(self.media, others, self._suffixes or self.medium.sidecars, folder)

    def _choices_for(self, table: Path) -> Choices:
        """The choices for a table. If the captions are elsewhere, it gives only splits."""
        if not self.choices.captions or table == self.chosen:
            return self.choices
        return Choices("none", file_column=None if self.chosen else self.choices.file_column)

    def _read_tables(self, source: Path) -> None:
        taken = {path for paths in self.sidecars.values() for path in paths}
        on_disk = [path for path in self.others if path not in taken and path.parent.is_dir()]
        with_media = {
            above for own in {f.path.parent for f in self.media} for above in (own, *own.parents)
        }
        finder = Finder(lambda: self.media, self.medium, anywhere=False)
        if self.is_list:
            finder = Finder(self._around, self.medium, anywhere=True)
        candidates = [source] if source.is_file() and self.is_list else self._candidates(on_disk)
        finder.own_tables = {path.parent for path in candidates if is_standard(path)}
        for path in dict.fromkeys([*candidates, *filter(None, [self.chosen])]):
            scope = path.parent
            if not path.is_relative_to(self.root):
                scope = self.root
            elif path == self.chosen or scope not in with_media:
                scope = self._scope(path)
            needed = path == source or is_standard(path)
            if table := self._read(path, finder, scope, needed or path == self.chosen):
                self.tables.append(table)
        if source.is_file():  # only for their texts, if the source is a plain list of files
            self.unread |= {path: "" for path in _listed(self.root) if path != source}
        if self.choices.labels != "none" and (self.chosen or not self.choices.captions):
            self.tables = [with_parallel_list(t, self.unread, self.chosen) for t in self.tables]
        if source.is_file():
            self.unread = {path: reason for path, reason in self.unread.items() if reason}
        for table in self.tables:
            for path in table.companions:
                self.unread.pop(path, None)

    def _candidates(self, paths: Iterable[Path]) -> list[Path]:
        beside, paths = defaultdict(set), list(filter(may_be_table, paths))
        for path in paths:
            beside[path.parent].add(path.name.lower())
        self.passed_over |= {p for p in paths if corpora.is_passed_over(p, beside[p.parent])}
        return [path for path in paths if path not in self.passed_over]

    def _scope(self, table: Path) -> Path:
        """The folder in which a table's bare names are sought, if its own may hold no media."""
        if self.is_list:
            return self._surroundings
        if table == self.chosen:
            return self.root
        inside = [folder for folder in table.parents if self.root in folder.parents]
        return next((f.parent for f in inside if is_text_folder(f.name)), table.parent)

    @functools.cached_property
    def _surroundings(self) -> Path:
        """The folder of a list's media: its own, or for one such as `lists/`, that above."""
        apart = is_text_folder(self.root.name) and not files.visible_files(
            self.root, self.medium.suffixes
        )
        return self.root.parent if apart else self.root

    @functools.cached_property
    def _around(self) -> Callable[[], list[MediaFile]]:
        walk = functools.partial(files.visible_files, suffixes=self.medium.suffixes)
        return functools.cache(lambda: list(map(MediaFile, walk(self._surroundings))))

    def _read(self, path: Path, finder: Finder, scope: Path, needed: bool) -> Table | None:
        """Read a table. A fault in one stops the work only if the table is about our files."""
        choices = self._choices_for(path)
        try:
            return read_table(path, finder, scope, choices)
        except OtherTable as error:
            self.unread[path] = f"it {error.lack}"
        except UserError as error:
            wanted = choices.labels != "none" or self.is_list
            if wanted and (needed or self._is_about_media(path)):
                raise
            self.unread[path] = str(error).rstrip(".")
        return None

    def _is_about_media(self, path: Path) -> bool:
        with suppress(UserError):
            content = reading.read_bytes(path, reading.LIST_BYTES)
            near = (file for file in self.media if path.parent in file.path.parents)
            names = [file.path.name for file in near] or [f.path.name for f in self.media]
            return any(os.fsencode(name) in content for name in _spread(names))
        return False

    def read_above(self) -> None:
        """Read the tables in the folders above the source, if they describe most of its files."""
        stems = [os.fsencode(file.path.stem) for file in _spread(self.media)]
        finder = Finder(lambda: self.media, self.medium, anywhere=False)
        for above in self.root.parents[: 1 + is_inner_folder(self.root.parent.name)]:
            inner = [p for p in _listed(above, folders=True) if is_text_folder(p.name)]
            inner = [p for p in inner if not files.visible_files(p, self.medium.suffixes)]
            paths = [p for each in (above, *inner) if each != self.root for p in _listed(each)]
            tables = [
                table
                for path in self._candidates(paths)
                if _holds_any(path, stems) and self._read_if_ours(path, finder, above)
                if (table := self._read(path, self._with_neighbours(above), above, needed=True))
            ]
            ours = set(self.media)
            tables = [
                replace(t, listed=own, strays=[])
                for t in tables
                if (own := [each for each in t.listed if each[0] in ours])
            ]
            if 2 * len({file for table in tables for file, _ in table.listed}) >= len(ours):
                self.tables += tables
                return

    def _read_if_ours(self, path: Path, finder: Finder, scope: Path) -> bool:
        """Whether a table above the source names its files, and not only numbers or stems."""
        table = self._read(path, finder, scope, needed=False)
        self.unread.pop(path, None)
        if not table or speaks_of_texts(path.stem):
            return bool(table)
        file, listing = table.listed[0]
        name = Path(listing.name.strip())
        return name.suffix.lower() == file.path.suffix.lower() or not name.stem.isdecimal()

    def _with_neighbours(self, above: Path) -> Finder:
        """A finder that also knows the files beside the source, which a table above may mean."""
        beside = set(_listed(self.root.parent, folders=True)) - {self.root}
        folders = {above, *beside, *(p for each in beside for p in _listed(each, folders=True))}
        near = [MediaFile(p) for each in folders for p in _listed(each) if self.medium.has(p.name)]
        return Finder(lambda: [*self.media, *near], self.medium, anywhere=False)


def _walk(folder: Path, out: Path | None) -> Iterator[Path]:
    """Yield a folder's files, but for those of `out` and of other prepared folders inside it."""
    paths = files.visible_files(folder)
    prepared = {p.parent for p in paths if p.name == INDEX and _is_our_index(p)} - {folder}
    if out and folder.resolve() in out.resolve().parents:
        prepared.add(folder / out.resolve().relative_to(folder.resolve()))
    starts = tuple(f"{each}/" for each in prepared)
    return (path for path in paths if not str(path).startswith(starts))


def _is_our_index(path: Path) -> bool:
    with suppress(UserError):
        content = reading.read_json(path, reading.SMALL_BYTES)
        return isinstance(content, dict) and {"format_version", "kind"} <= content.keys()
    return False


def _listed(folder: Path, folders: bool = False) -> list[Path]:
    """A folder's own visible files, or its folders. It has none if it cannot be listed."""
    with suppress(OSError), os.scandir(folder) as entries:
        kept = (e for e in entries if (e.is_dir() if folders else e.is_file()))
        return sorted(folder / entry.name for entry in kept if not entry.name.startswith("."))
    return []


def _spread(items: list[Any]) -> list[Any]:
    return items[:: max(len(items) // _SOUGHT, 1)]


def _holds_any(path: Path, stems: list[bytes]) -> bool:
    with suppress(UserError):
        if suffix_of(path) == ".parquet":
            return True
        content = reading.read_bytes(path, reading.LIST_BYTES).replace(b"\0", b"")  # of UTF-16
        return any(stem in content or not stem.isascii() for stem in stems)
    return False
