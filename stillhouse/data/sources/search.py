"""Finding a source's media files, each with its captions or its class, and its split."""

import logging
import os
import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from ...base.errors import UserError
from ..prepared import Labels
from ..rows import OtherTable
from ..skips import Skips, some_of
from .above import Surroundings
from .caption_tables import Table, may_be_table
from .columns import TextColumns, is_prose
from .inventory import Inventory
from .media import Choices, Listing, MediaFile, Medium
from .names import is_about_the_set
from .sidecars import read_caption, read_sidecar
from .splits import Splits

logger = logging.getLogger(__name__)

_OTHER_TEXTS = (".srt", ".vtt", ".textgrid", ".xml", ".xlsx", ".xls", ".ods", ".yaml", ".yml")
_NO_TEXTS = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".xmp", ".dat", ".svg", ".psd", ".cue")
_REPEATS = re.compile(r"[1-9]\d*_\D.*")  # kohya's `10_name`

Texts = dict[MediaFile, list[Listing]]


class NoMedia(UserError):
    """Raised for a source in which no media file is found."""


@dataclass
class Found:
    files: list[MediaFile]
    labels: Labels
    skips: Skips


def find_media(
    source: Path, medium: Medium, choices: Choices | None = None, out: Path | None = None
) -> Found:
    """Find the media in a folder, a table or an archive, and log where their labels come from."""
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    choices = choices or Choices()
    if choices.labels == "none" and (choices.captions or choices.text_column):
        raise UserError("--labels none leaves nothing for --captions or --text-column to choose.")
    if choices.labels == "classes" and not medium.has_classes:
        raise UserError(f"--labels classes does not apply to {medium.noun}s.")
    inventory = Inventory(Path(os.path.normpath(source.absolute())), medium, choices, out)
    if not inventory.media:
        reasons = [f" {path.name}: {why}." for path, why in inventory.unread.items()][:3]
        raise NoMedia(
            f"Found no {medium.noun} in {source}. Supported: {', '.join(medium.suffixes)}."
            + "".join(reasons)
        )
    return _Search(inventory).found()


class _Search:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.media, self.medium = inventory, inventory.media, inventory.medium
        self.choices, self.skips = inventory.choices, Skips()
        self.origins = Counter[str]()
        self.used: set[Path] = set(inventory.passed_over)
        start = len(str(inventory.root).rstrip("/")) + 1
        for file in self.media:
            inside = str(file.path).startswith(f"{str(inventory.root).rstrip('/')}/")
            file.name = str(file.path)[start if inside else 0 :]
        self.splits = Splits(inventory)

    def found(self) -> Found:
        labels = self._label()
        self._check_unread(labels)
        kept = self._report(labels)
        self.splits.assign(kept)
        return Found(kept, labels, self.skips)

    def _label(self) -> Labels:
        """Give each file its texts: captions if there are any, or else classes."""
        inventory, wanted = self.inventory, self.choices.labels
        if wanted == "none":
            self._look_around(for_texts=False)
            return "none"
        folders = self._class_folders() if self.medium.has_classes else {}
        in_classes = len(set(folders.values())) > 1
        reads_sidecars = wanted != "classes" and not inventory.chosen
        beside = self._from_sidecars() if reads_sidecars else {}
        has_texts = beside or any(table.columns.names for table in inventory.tables)
        if self._look_around(for_texts=not (has_texts or self.choices.captions)) and reads_sidecars:
            beside = self._from_sidecars()
        self._drop_guesses(beside, in_classes)
        if in_classes and not wanted and 2 * len(beside) <= len(self.media):
            beside = beside if self.choices.captions or self._tables(classes=False) else {}
        of_classes, of_captions = self._tables(classes=True), self._tables(classes=False)
        standard = any(table.is_standard for table in of_classes)
        if of_captions or (beside and not standard) or wanted == "captions":
            self._give(of_captions, beside)
            return "captions"
        if of_classes and (standard or self.choices.captions or not in_classes):
            self._give(of_classes, {})
        elif classes := self._from_class_files():
            self._give([], classes)
        elif in_classes or wanted == "classes":
            for file, name in folders.items():
                file.texts = (name,)
            self.origins["the names of their folders"] = len(folders)
        else:
            return "none"
        return "classes"

    def _look_around(self, for_texts: bool) -> bool:
        """Take in the splits outside the source, or also the texts. True if it finds sidecars."""
        if (inventory := self.inventory).is_list:
            return False
        around = Surroundings(inventory)
        inventory.tables += around.tables(for_texts)
        if for_texts and not any(table.columns.names for table in inventory.tables):
            inventory.sidecars |= (found := around.sidecars())
            return bool(found)
        return False

    def _drop_guesses(self, beside: dict[MediaFile, Listing], in_classes: bool) -> None:
        """Take no texts from a table that only looks like captions, where surer labels exist."""
        inventory = self.inventory
        sure = {f for t in self._tables(classes=False) if not t.is_a_guess for f, _ in t.listed}
        for table in inventory.tables:
            if table.is_a_guess and table.path not in (inventory.source, inventory.chosen):
                named = not table.columns.names[0].isdecimal() if table.columns.names else False
                words = not any(is_prose(text) for _, each in table.listed for text in each.texts)
                rivals = sum(file in sure or file in beside for file, _ in table.listed)
                if 2 * rivals > len(table.listed) or (in_classes and (named or words)):
                    table.columns = TextColumns()
                    table.lack = "may hold captions, but others are used. See --captions"

    def _tables(self, classes: bool) -> list[Table]:
        tables = (table for table in self.inventory.tables if table.columns.names)
        return [table for table in tables if table.columns.are_classes == classes]

    def _class_folders(self) -> dict[MediaFile, str]:
        """Each file's top folder, below any that all files share, and without the splits."""
        own = {file: self.splits.other_folders(file) for file in self.media}
        kinds = set(own.values())
        levels = takewhile(lambda names: len(set(names)) == 1, zip(*kinds, strict=False))
        shared = len(list(levels)) - (len(kinds) == 1 and () not in kinds)
        return {file: folder[shared] for file, folder in own.items() if len(folder) > shared}

    def _from_sidecars(self) -> dict[MediaFile, Listing]:
        """Read each file's best sidecar that has a caption."""
        found, inventory = {}, self.inventory
        for file, paths in inventory.sidecars.items():
            for path in paths:
                if file in found and path.suffix.lower() != ".json":
                    inventory.unread[path] = "another sidecar gives the caption"
                    continue
                try:
                    listing = read_sidecar(
                        path, inventory.others.get(path), self.medium, self.choices
                    )
                except OtherTable as error:
                    inventory.unread[path] = f"it {error.lack}"
                    continue
                if listing.texts and file not in found:
                    found[file] = listing
                elif (
                    not listing.texts
                    or listing.texts == found[file].texts
                    or not self.medium.has_classes
                ):
                    self.used.add(path)
        return found

    def _from_class_files(self) -> dict[MediaFile, Listing]:
        """Read WebDataset's `KEY.cls` files."""
        others = self.inventory.others if self.medium.has_classes else {}
        paths = {
            f: p for f in self.media if f.member and (p := f.path.with_suffix(".cls")) in others
        }
        return {
            file: Listing(None, str(path), "", {}, (read_caption(path, others[path]),))
            for file, path in paths.items()
        }

    def _give(self, tables: list[Table], beside: dict[MediaFile, Listing]) -> None:
        """Give the files the texts of the tables, and where those have none, of their sidecars."""
        first_of: dict[MediaFile, Table] = {}
        for table in sorted(tables, key=lambda table: not table.is_standard):
            own: Texts = {}
            for file, listing in table.listed:
                own.setdefault(file, []).append(listing)
            count = sum(self._take(f, of, table, first_of, beside) for f, of in own.items())
            self.origins[table.origin] += count
        for file, listing in beside.items():
            if not file.texts:
                file.texts, file.listings = listing.texts, [listing]
                name = Path(listing.where).name
                stem = file.path.stem if name.startswith(file.path.stem) else Path(name).stem
                self.origins[f"{name.removeprefix(stem).lower()} files"] += 1
            if listing.texts[0] in file.texts or listing.cells:
                self.used.add(Path(listing.where))
            else:
                self.inventory.unread[Path(listing.where)] = "a table gives the caption"

    def _take(
        self,
        file: MediaFile,
        listings: list[Listing],
        table: Table,
        first_of: dict[MediaFile, Table],
        beside: dict[MediaFile, Listing],
    ) -> bool:
        """Add one table's texts to a file, unless better ones overrule them. True if any is new."""
        texts = tuple(dict.fromkeys(text for listing in listings for text in listing.texts))
        if table.columns.are_classes and len(texts) > 1:
            raise UserError(f"{listings[-1].where} gives {file.name} a second, different class.")
        for listing in listings if texts else ():
            if not listing.texts:
                self.skips.add(listing.where, "it has no text")
        if not texts or set(texts) <= set(file.texts):
            return False
        overruled = None
        if file in beside and self.medium.has_classes and not (table.is_standard or file.member):
            overruled = None if beside[file].texts == texts else Path(beside[file].where).name
        earlier = first_of.get(file)
        if earlier and not self.medium.merges_tables:
            if table.is_standard or not earlier.is_standard:
                raise UserError(
                    f"{earlier.path} and {table.path} give {file.name} different texts. Choose "
                    "one with --captions."
                )
            overruled = earlier.path.name
        if overruled:
            self.skips.add(listings[0].where, f"'{overruled}' gives that file another text")
            return False
        first_of.setdefault(file, table)
        file.texts = tuple(dict.fromkeys(file.texts + texts))
        file.listings += listings
        return True

    def _check_unread(self, labels: Labels) -> None:
        """Count the files that go unused, and stop if they may hold captions that are missing."""
        inventory, noun = self.inventory, self.medium.noun
        unread = {table.path: f"it {table.lack}" for table in inventory.tables if table.lack}
        for table in inventory.tables:
            self.used |= {table.path, *table.companions} - unread.keys()
            for where, name in table.strays:
                self.skips.add(where, f"found no {noun} {name!r}")
        stems = {str(file.path).rpartition(".")[0] for file in self.media}
        texts = {}
        for path in dict.fromkeys([*unread, *inventory.unread, *inventory.others]):
            if path not in self.used:
                reason = unread.get(path) or inventory.unread.get(path)
                name = str(path).removeprefix(f"{inventory.root}/")
                self.skips.add(name, reason or f"it is neither a {noun} nor a label in use")
                if self._may_hold_captions(path, stems):
                    texts[name] = reason
        captioned = sum(bool(file.texts) for file in self.media) if labels == "captions" else 0
        if self.choices.labels in ("none", "classes") or 2 * captioned >= len(self.media):
            return
        if self.choices.captions and (captioned or labels == "classes"):
            return
        if texts and (labels != "classes" or 2 * len(texts) > len(self.media)):
            why = next((f" {name}: {reason}." for name, reason in texts.items() if reason), "")
            without = f", or go on with --labels {'classes' if labels == 'classes' else 'none'}"
            raise UserError(
                f"{len(self.media) - captioned:,} of {len(self.media):,} {noun}s have no caption, "
                f"and these text files lie unread: {some_of(list(texts))}.{why}\nSay where the "
                "captions are with --captions, --file-column or --text-column"
                f"{'' if self.medium.transcribed else without}."
            )

    def _may_hold_captions(self, path: Path, stems: set[str]) -> bool:
        suffix = path.suffix.lower()
        if is_about_the_set(path.name):
            return False
        if may_be_table(path) or suffix in (*_OTHER_TEXTS, *self.medium.sidecars):
            return True
        if suffix in _NO_TEXTS or {str(path).rpartition(".")[0]}.isdisjoint(stems):
            return False
        try:  # a sidecar under a suffix of its own
            return bool(read_caption(path, self.inventory.others.get(path)))
        except UserError:
            return False

    def _report(self, labels: Labels) -> list[MediaFile]:
        """Say where the labels come from. Returns the files that can be trained on."""
        medium, total = self.medium, len(self.media)
        what = "transcripts" if medium.transcribed else "captions" if labels == "none" else labels
        lacking = [file.name for file in self.media if not file.texts]
        if len(lacking) == total and (labels != "none" or medium.transcribed or self._was_chosen):
            self.skips.report(None)
            remedy = "Name them with --captions" if medium.transcribed else "Try --labels none"
            raise UserError(
                f"Found no {what} for the {medium.noun}s in {self.inventory.root}. {remedy}."
            )
        origins = [origin for origin, count in self.origins.most_common() if count]
        if self.choices.labels != "none":
            logger.info(
                "%s",
                f"{total - len(lacking):,} of {total:,} files have {what}"
                + (f", from {'; '.join(origins[:3])}" if origins else "")
                + (f"; and {len(origins) - 3:,} more." if len(origins) > 3 else "."),
            )
        if several := sum(len(file.texts) > 1 for file in self.media):
            logger.info("%s have several, of which one is drawn at each use.", f"{several:,}")
        if labels == "classes" or medium.transcribed:
            for name in lacking:
                self.skips.add(name, f"it has no {'class' if labels == 'classes' else 'text'}")
            return [file for file in self.media if file.texts]
        if labels == "captions" and lacking:
            verb = "has no caption, and trains" if len(lacking) == 1 else "have none, and train"
            logger.warning("%s %s with an empty one.", some_of(lacking), verb)
        folders = {file.path.parent.name for file in self.media}
        if labels == "captions" and all(map(_REPEATS.fullmatch, folders)):
            logger.info("The repeat count of a folder such as %s is not applied.", min(folders))
        return self.media

    @property
    def _was_chosen(self) -> bool:
        return bool(self.choices.captions or self.choices.text_column)
