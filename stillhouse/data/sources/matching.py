"""Finding the files that a table's rows name."""

import bisect
import functools
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ...base.errors import UserError
from ..rows import Row
from .media import MediaFile, Medium
from .names import split_in

_MEDIA_FOLDERS = ("wavs", "wav", "audio", "clips", "images", "imgs", "videos")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")

_Entry = tuple[str, MediaFile]  # with its folder, which ends in a slash


def loose(name: object) -> str:
    """A name in one case and one Unicode form: a Mac stores accents apart, and a table does not."""
    return unicodedata.normalize("NFKC", str(name)).casefold()


def cleaned(name: str) -> str:
    """A row's file name with forward slashes, and without Flickr8k's `#0`."""
    return re.sub(r"(?<=\.\w{3})#\d+$", "", name.strip().replace("\\", "/"))


def _folder_key(folder: object) -> str:
    return loose(posixpath.normpath(str(folder))).rstrip("/") + "/"


class Finder:
    """Finds the media files that rows name, by a path, a name or a stem.

    All rows that give the same folder are matched from the same place, so a row whose own file is
    gone never takes a namesake in another folder. With `anywhere`, rows may name files that
    `known` does not list, and it is called only if needed.
    """

    def __init__(self, known: Callable[[], list[MediaFile]], medium: Medium, anywhere: bool):
        self._known, self.medium, self._anywhere = known, medium, anywhere
        self._outside: dict[Path, MediaFile] = {}
        self.own_tables: set[Path] = set()  # the folders whose media have a table beside them
        self.with_media: set[Path] = set()  # those with media at any depth

    @functools.cached_property
    def _by_name(self) -> dict[str, list[_Entry]]:
        """The files of each name and stem, sorted by folder."""
        index, key = defaultdict(list), functools.cache(_folder_key)
        for file in self._known():
            file = self._outside.setdefault(file.path, file) if self._anywhere else file
            folder, _, name = str(file.path).rpartition("/")
            for each in (name, name.rpartition(".")[0]):
                index[loose(each)].append((key(folder or "/"), file))
        for entries in index.values():
            entries.sort(key=lambda entry: entry[0])
        return dict(index)

    @functools.cached_property
    def _real_folders(self) -> dict[str, str]:
        return {os.path.realpath(folder): str(folder) for folder in self._sizes}

    @functools.cached_property
    def _sizes(self) -> Counter[Path]:
        return Counter(file.path.parent for file in self._known())

    def knows(self, cell: str) -> bool:
        """Whether a cell could name a file, in whatever folder."""
        name = cleaned(cell).rpartition("/")[2]
        return self.medium.has(name) or (0 < len(name) < 256 and loose(name) in self._by_name)

    def match(
        self, table: Path, rows: Sequence[Row], names: Sequence[str], scope: Path
    ) -> dict[int, MediaFile]:
        """Match each row's name to a file. A name may leave out folders below `scope`."""
        groups = defaultdict[str, dict[int, str]](dict)
        for number, name in enumerate(names):
            folder, slash, leaf = cleaned(name).rpartition("/")
            if leaf:
                groups[posixpath.normpath(folder + slash)][number] = leaf
        found = self._on_disk(table, groups) if self._anywhere else {}
        for strip in (False, True):  # a table may still have the suffixes of converted files
            left = {
                folder: {n: Path(x).stem for n, x in leaves.items() if self.medium.has(x)}
                if strip
                else leaves
                for folder, leaves in groups.items()
                if not leaves.keys() <= found.keys()
            }
            options = {f: self._placed(table, f, own, len(groups) == 1) for f, own in left.items()}
            is_placed = bool(found) or any(options.values())
            for folder, leaves in left.items():
                tried = options[folder] or leaves.keys() & found.keys() or _ABSOLUTE.match(folder)
                if not (tried or (is_placed and folder != ".")):
                    options[folder] = self._searched(table, scope, folder, leaves, rows)
            places = {
                folder: {n: self._one(rows[n], names[n], of) for n, of in own.items()}
                for folder, own in options.items()
            }
            found = _without_clashes(places) | found
            if found:
                break
        return found

    def _on_disk(self, table: Path, groups: dict[str, dict[int, str]]) -> dict[int, MediaFile]:
        found: dict[int, MediaFile] = {}
        for folder, leaves in groups.items():
            for base in (*_bases(table, folder), Path.cwd() / folder):
                paths = {n: Path(os.path.normpath(base / leaf)) for n, leaf in leaves.items()}
                own = {n: p for n, p in paths.items() if self.medium.has(p.name) and _is_file(p)}
                found |= {n: self._outside.setdefault(p, MediaFile(p)) for n, p in own.items()}
                if own:
                    break
        return found

    def _within(self, leaf: str, folder: str, deep: bool) -> list[_Entry]:
        entries, end = self._by_name.get(loose(leaf), []), "\U0010ffff" if deep else "\0"
        first, last = (
            bisect.bisect_left(entries, key, key=lambda entry: entry[0])
            for key in (folder, folder + end)
        )
        return entries[first:last]

    def _placed(
        self, table: Path, folder: str, leaves: dict[int, str], alone: bool
    ) -> dict[int, list[_Entry]]:
        """Find files where their paths lead, or would have led before the data was moved."""

        def within(base: object) -> dict[int, list[_Entry]]:
            key = _folder_key(base)
            return {n: of for n, x in leaves.items() if (of := self._within(x, key, deep=False))}

        own, *higher = _bases(table, folder)
        if table.parent in self.with_media:  # its rows are about those
            higher = [base for base in higher if base.is_relative_to(table.parent)]
        bases: list[object] = [own, *higher]
        moved = bool(_ABSOLUTE.match(folder)) and not _is_folder(Path(folder))
        if moved:
            parts = folder.strip("/").split("/")
            for start in (table.parent, table.parent.parent):
                bases += [start.joinpath(*parts[depth:]) for depth in range(len(parts))]
        elif real := self._real_folders.get(os.path.realpath(str(bases[0]))):
            bases.insert(1, real)
        if found := next(filter(None, map(within, bases)), None):
            return found
        return (
            beside if moved and alone and len(beside := within(table.parent)) == len(leaves) else {}
        )

    def _searched(
        self, table: Path, scope: Path, folder: str, leaves: dict[int, str], rows: Sequence[Row]
    ) -> dict[int, list[_Entry]]:
        """Find files whose paths are from a folder of media, somewhere below `scope`."""
        key, end = _folder_key(scope), "/" if folder == "." else _folder_key(f"/{folder}")

        @functools.cache
        def has_own_table(parent: Path) -> bool:
            inner = (each for each in (parent, *parent.parents) if each not in above)
            return not self.own_tables.isdisjoint(inner)

        @functools.cache
        def is_named(place: str) -> bool:
            """Whether the table's name says its folder, as `captions_val2017` says `val2017`."""
            stem, split = loose(table.name.partition(".")[0]), split_in(table.name)
            return any(
                re.search(rf"(^|[\W_]){re.escape(part)}$", stem)
                or (split and split_in(part) == split)
                for part in place[len(key) :].split("/")[:-1]
            )

        @functools.cache
        def namesakes(leaf: str) -> tuple[list[_Entry], list[_Entry], dict[str, list[_Entry]]]:
            """The files of one name: all, those in a folder that the table names, and by folder."""
            entries = [
                (place, file)
                for place, file in self._within(leaf, key, deep=True)
                if place.endswith(end) and not has_own_table(file.path.parent)
            ]
            by_folder = defaultdict(list)
            for entry in entries if len(entries) > 1 else ():
                for name in set(entry[0][len(key) :].split("/")[:-1]):
                    by_folder[name].append(entry)
            return entries, [entry for entry in entries if is_named(entry[0])], by_folder

        above, found = {table.parent, *table.parents}, {}
        by_name = any(namesakes(leaf)[1] for leaf in leaves.values())
        for number, leaf in leaves.items():
            entries, named, by_folder = namesakes(leaf)
            cells = (loose(cell).strip() for cell in rows[number][1].values()) if by_folder else ()
            told = [by_folder[cell] for cell in cells if cell in by_folder and cell != loose(leaf)]
            if options := (named if by_name else min(told, key=len, default=entries)):
                found[number] = options
        return found if folder != "." or split_in(table.name) else self._in_main_folders(found)

    def _in_main_folders(self, found: dict[int, list[_Entry]]) -> dict[int, list[_Entry]]:
        """Drop bare names' stray matches: beside `wavs/`, or in a mostly unlisted folder."""
        counts = Counter(own[0][1].path.parent for own in found.values() if len(own) == 1)
        if len(counts) < 2:
            return found
        inner = {f for f in counts if f.name.lower() in _MEDIA_FOLDERS}
        strays = counts.keys() - inner if inner else set()
        if any(count == self._sizes[folder] for folder, count in counts.items()):
            strays |= {f for f, count in counts.items() if 2 * count < self._sizes[f]}
        return {
            n: own
            for n, own in found.items()
            if len(own) > 1 or own[0][1].path.parent not in strays
        }

    def _one(self, row: Row, name: str, options: list[_Entry]) -> MediaFile:
        """Choose among namesakes: by exact spelling, or by a cell that names one's folder."""
        files = [file for _, file in options]
        if len({file.path.parent for file in files}) > 1:
            cells = {loose(cell).strip() for cell in row[1].values()} - {loose(name)}
            shared = set.intersection(*(set(file.path.parts) for file in files))
            files = [
                f for f in files if _names_folder(cells, set(f.path.parts[:-1]) - shared)
            ] or files
        if len(files) > 1:
            exact = unicodedata.normalize("NFC", posixpath.normpath(cleaned(name)).lstrip("/"))
            spelt = {file: unicodedata.normalize("NFC", str(file.path)) for file in files}
            files = [file for file in files if spelt[file].endswith(f"/{exact}")] or files
        if len(files) > 1:
            raise UserError(
                f"{row[0]}: {name!r} could be {files[0].path} or {files[1].path}. Give its whole "
                "path there, or prepare one folder and name the table with --captions."
            )
        return files[0]


def _names_folder(cells: set[str], folders: Collection[str]) -> bool:
    return not cells.isdisjoint(map(loose, folders))


def _bases(table: Path, folder: str) -> list[Path]:
    """The folders that a row's folder may mean: from the table, or else from a folder above."""
    own = table.parent / os.path.expanduser(folder)  # noqa: PTH111 (which leaves `~x` as it is)
    if folder == "." or _ABSOLUTE.match(folder) or _is_folder(own):
        return [own]
    return [own, *(above / folder for above in table.parent.parents)]


def _without_clashes(places: dict[str, dict[int, MediaFile]]) -> dict[int, MediaFile]:
    """Drop the rows of other machines' folders, if two of those came to mean one folder here."""
    gone = {
        folder: next(iter(found.values())).path.parent
        for folder, found in places.items()
        if found and _ABSOLUTE.match(folder) and not _is_folder(Path(folder))
    }
    counts = Counter(gone.values())
    kept = (
        found for folder, found in places.items() if folder not in gone or counts[gone[folder]] < 2
    )
    return {number: file for found in kept for number, file in found.items()}


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises for a cell that is too long)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (as above)
