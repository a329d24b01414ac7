"""Listing a source's media, and reading every table that names them."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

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
from .names import is_about_the_set, is_text_folder, speaks_of_texts, split_in
from .sidecars import find_sidecars


class Inventory:
    """A source's media, sidecars and tables. `unread` has the reason for each table that is not."""

    def __init__(self, source: Path, medium: Medium, choices: Choices, out: Path | None) -> None:
        self.medium, self.choices = medium, choices
        self.source, self.root = source, source if source.is_dir() else source.parent
        self.media: list[MediaFile] = []
        self.others: dict[Path, bytes | None] = {}
        self.tables: list[Table] = []
        self.unread: dict[Path, str] = {}
        self.passed_over: set[Path] = set()
        self.chosen, self._suffixes, self._sidecar_folder = self._captions(source)
        paths = list(_walk(source, out)) if source.is_dir() else [source]
        loose = {path.name: path for path in paths if medium.has(path.name)}
        for path in paths:
            try:
                self._add(path, loose)
            except UserError as error:  # in an archive, which beside loose media may be a stray
                if not loose:
                    raise
                self.unread[path] = str(error).rstrip(".")
        self.is_list = not self.media  # so its tables say which files there are
        self.sidecars = self._sidecars()
        self._read_tables(source)
        if self.is_list:
            self.media = list(dict.fromkeys(f for table in self.tables for f, _ in table.listed))
            if not any(table.columns.names for table in self.tables):
                beside = {file.path.parent for file in self.media}
                self.sidecars = self._sidecars(path for each in beside for path in listed(each))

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

    def _add(self, path: Path, loose: dict[str, Path]) -> None:
        if self.medium.has(path.name):
            self.media.append(MediaFile(path))
        elif is_tar(path):
            content = list_tar(path, self.medium)
            if content.media and all(_is_copy(file, loose) for file in content.media):
                self.unread[path] = "it holds copies of the files beside it"
                return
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
        candidates = [source] if source.is_file() and self.is_list else self.candidates(on_disk)
        finder.with_media = with_media
        finder.own_tables = {path.parent for path in candidates if is_standard(path)}
        for path in dict.fromkeys([*candidates, *filter(None, [self.chosen])]):
            scope = path.parent
            if not path.is_relative_to(self.root):
                scope = self.root
            elif path == self.chosen or scope not in with_media:
                scope = self._scope(path)
            needed = path in (source, self.chosen) or is_standard(path)
            if table := self.read(path, finder, scope, self._choices_for(path), needed):
                self.tables.append(table)
        if source.is_file():  # only for their texts, if the source is a plain list of files
            self.unread |= {path: "" for path in listed(self.root) if path != source}
        if self.choices.labels != "none" and (self.chosen or not self.choices.captions):
            spare = defaultdict(list)
            for path in self.unread:
                spare[path.parent].append(path)
            chosen = self.chosen if self.chosen in self.unread else None
            self.tables = [with_parallel_list(t, spare[t.path.parent], chosen) for t in self.tables]
        if source.is_file():
            self.unread = {path: reason for path, reason in self.unread.items() if reason}
        for table in self.tables:
            for path in table.companions:
                self.unread.pop(path, None)

    def candidates(self, paths: Iterable[Path]) -> list[Path]:
        beside, paths = defaultdict(set), list(filter(may_be_table, paths))
        for path in paths:
            beside[path.parent].add(path.name.lower())
        self.passed_over |= {p for p in paths if corpora.is_passed_over(p, beside[p.parent])}
        return [p for p in paths if p not in self.passed_over and not is_about_the_set(p.name)]

    def _scope(self, table: Path) -> Path:
        """The folder in which a table's bare names are sought, if its own may hold no media."""
        if self.is_list:
            return self._surroundings
        if table == self.chosen or (split_in(table.name) and suffix_of(table) == ".txt"):
            return self.root
        inside = [folder for folder in table.parents if self.root in folder.parents]
        return next((f.parent for f in inside if speaks_of_texts(f.name)), table.parent)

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

    def read(
        self, path: Path, finder: Finder, scope: Path, choices: Choices, needed: bool = False
    ) -> Table | None:
        """Read a table. A fault in one stops the work only if the table is about our files."""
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

    @functools.cached_property
    def _names(self) -> set[bytes]:
        return {os.fsencode(file.path.name).split()[-1] for file in self.media}

    def _is_about_media(self, path: Path) -> bool:
        with suppress(UserError):
            words = re.findall(rb"[^\s,;|\"/\\]+", reading.read_bytes(path, reading.LIST_BYTES))
            return not self._names.isdisjoint(words)
        return False


def _is_copy(file: MediaFile, loose: dict[str, Path]) -> bool:
    twin = loose.get(file.path.name)
    return bool(twin and file.member and twin.exists() and twin.stat().st_size == file.member.size)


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


def listed(folder: Path, folders: bool = False) -> list[Path]:
    """A folder's own visible files, or its folders. It has none if it cannot be listed."""
    with suppress(OSError), os.scandir(folder) as entries:
        kept = (e for e in entries if (e.is_dir() if folders else e.is_file()))
        return sorted(folder / entry.name for entry in kept if not entry.name.startswith("."))
    return []
