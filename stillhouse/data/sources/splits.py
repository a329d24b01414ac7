"""Which split each media file of a source belongs to."""

import functools
import logging
import os
from collections import Counter
from pathlib import Path

from ...base.errors import UserError
from .inventory import Inventory
from .media import MediaFile
from .names import Folder, split_folders, split_in, split_of, strictest, without_splits

logger = logging.getLogger(__name__)


class Splits:
    """The folders of a source that are named as splits."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.media = inventory, inventory.media
        as_classes = inventory.choices.labels == "classes"
        self.folders = split_folders(map(self.folder, self.media), as_classes)

    @functools.cached_property
    def _top(self) -> int:
        """The depth of the folder that holds all the media, or the source."""
        folders = {str(file.path.parent) for file in self.media}
        return len(Path(os.path.commonpath([self.inventory.root, *folders])).parts)

    def folder(self, file: MediaFile) -> Folder:
        """The folders that a file is in, without the archive that holds it."""
        parts = file.path.parts
        if file.member:
            depth = len(file.member.archive.parts)
            return (*parts[self._top : depth - 1], *parts[depth:-1])
        return parts[self._top : -1]

    def other_folders(self, file: MediaFile) -> Folder:
        """The folders that a file is in, without those that name a split."""
        return without_splits(self.folder(file), self.folders)

    def assign(self, kept: list[MediaFile]) -> None:
        """Give each file the split that its folder, its archive or its rows name."""
        root, of_name = self.inventory.root, functools.cache(split_in)
        for file in self.media:
            of_archive = of_name(file.member.archive.name) if file.member else None
            file.split = strictest(split_of(self.folder(file), self.folders), of_archive)
        places = {
            table.path: table.path.relative_to(root).parts[:-1]
            for table in self.inventory.tables
            if root in table.path.parents
        }
        splits = split_folders([*places.values(), *map(self.folder, self.media)], True)
        for table in self.inventory.tables:
            own = split_of(places.get(table.path, ()), splits)
            for file, listing in table.listed:
                file.split = strictest(file.split, own, table.split_of(listing))
        counts = Counter(file.split or "train" for file in kept)
        if len(counts) > 1 and not counts["train"]:
            raise UserError(
                f"{root} has a validation and a test split, but none for training. To train on "
                "one all the same, name it as the source."
            )
        if len(counts) > 1:
            parts = (f"{counts[s]:,} in {s}" for s in ("train", "valid", "test") if counts[s])
            logger.info("The source's splits stay apart: %s.", ", ".join(parts))
        elif not counts["train"]:
            logger.warning("The source has only a %s split, so that is trained on.", min(counts))
            for file in kept:
                file.split = None
