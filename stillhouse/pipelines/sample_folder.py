"""A folder of samples, which several processes may fill at once, and go on with after a kill.

A sample is made if its file is there, since each is written atomically. A hidden record says what
every file stands for. Nothing here takes a lock, which many shared file systems lack.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base import files, model_folders, reading
from ..base.errors import UserError
from ..base.once import once
from ..base.schema import parse, plain
from ..cards.saved import SavedModel
from ..data.skips import some_of
from .sample_plan import Sample

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
LISTING = "samples.jsonl"
RECORD = ".sampling.json"

_REMEDY = "Name a new folder, or delete that one."


@dataclass(frozen=True, kw_only=True)
class Record:
    format_version: int = FORMAT_VERSION
    model: str  # its name, for messages
    model_digest: str
    settings: dict[str, Any]  # by their flags
    files: dict[str, str]  # for each that is planned, a digest of what it is made from


class SampleFolder:
    """The folder of `samples`, and of the JSON files in `notes`. It writes nothing unasked."""

    def __init__(
        self,
        path: Path,
        saved: SavedModel,
        settings: Mapping[str, Any],
        samples: Sequence[Sample],
        notes: Mapping[str, Any],
    ) -> None:
        self.path = path
        self._rows = {sample.file: self._row(sample) for sample in samples}
        self._notes = {name: json.dumps(files.finite(v), default=str) for name, v in notes.items()}
        sources = {
            each.file: (each.request.prompt.caption, each.seed, _by_content(each.request.options))
            for each in samples
        }
        self._record = Record(
            model=f"{saved.reference} at step {saved.card.step}",
            model_digest=_model_digest(saved),
            settings=_by_content(settings),
            files={name: _digest(source) for name, source in {**sources, **self._notes}.items()},
        )
        self._claimed: tuple[int, int] | None = None  # the record's inode and time, when last read

    def made(self) -> set[str]:
        return self._present(self._rows)

    def check(self) -> Record | None:
        """Refuse a folder in which our files would replace others, or mix with other samples.

        Returns the folder's record, unless it has none, or all that it describes is gone.
        """
        # Listed before the record is read, since another part writes its record first.
        present = self._present(self._record.files)
        has_rows = (listing := self.path / LISTING).exists() and listing.stat().st_size > 0
        earlier = self._read()
        if earlier and not ((made := self._present(earlier.files)) or listing.exists()):
            earlier = None
        if earlier:
            self._check_settings(earlier)
            ours = self._record.files
            # With nothing made yet, another process is about to write its first batch.
            if other := sorted(n for n in made or earlier.files if ours.get(n) != earlier.files[n]):
                raise UserError(
                    f"{self.path} holds samples that this command would not make, such as "
                    f"{other[0]}. Prompts may be added at the end, and --count raised. {_REMEDY}"
                )
        theirs = sorted(present - set(earlier.files if earlier else ()))
        if theirs := [LISTING] * (has_rows and not earlier) + theirs:
            raise UserError(
                f"{self.path} already has {some_of(theirs)}, which this command did not write, "
                "and would overwrite. Name another folder."
            )
        return earlier

    def claim(self) -> None:
        """Make the folder ours before writing to it, or check that it still is."""
        if self._claimed is None:
            self._write_record()
            self._keep_edited_listing()
        status = (self.path / RECORD).stat()
        if self._claimed != (version := (status.st_ino, status.st_mtime_ns)):
            if not self._is_ours(self._read()):
                raise UserError(f"Another command, with other prompts, has taken {self.path}.")
            self._claimed = version

    def place(self, name: str) -> Path:
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_listing(self) -> int:
        """List and count the samples that any process has made. Missing notes are written too.

        A part may replace a later part's listing by an older one. It then sees files that it has
        not listed, and writes again.
        """
        listed = None
        while (made := self.made()) != listed:
            self._list(listed := made)
        return len(made)

    def update_listing(self) -> None:
        """List the samples that are made so far, for whoever looks while the work goes on."""
        self._list(self.made())

    def clear_partial_files(self) -> None:
        """Remove the halves of samples that killed processes left. Call it once all are made."""
        stems = {files.partial_stem(self.path / name) for name in self._rows}
        for folder in {stem.parent for stem in stems}:
            for path in folder.glob(".*.partial"):
                if path.with_suffix("").with_suffix("") in stems:
                    path.unlink(missing_ok=True)

    def _list(self, made: set[str]) -> None:
        self.claim()
        for name in self._notes.keys() - self._present(self._notes):
            files.write_text(self.place(name), self._notes[name] + "\n")
        rows = (row for name, row in self._rows.items() if name in made)
        files.write_text(self.path / LISTING, "".join(f"{row}\n" for row in rows))

    def _row(self, sample: Sample) -> str:
        request = sample.request
        row: dict[str, Any] = {"file": sample.file, "prompt": request.prompt.caption}
        row |= {"seed": sample.seed} | ({"id": request.id} if request.id else {})
        for name, value in request.options.items():
            is_file = isinstance(value, Path)
            row[name] = os.path.relpath(value.resolve(), self.path.resolve()) if is_file else value
        return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace").decode()

    def _present(self, names: Iterable[str]) -> set[str]:
        """The names that have a file. Folders are listed, since NFS caches a file's absence."""
        wanted, found = set(names), set[str]()
        for folder in {name[: name.rfind("/") + 1] for name in wanted}:
            with suppress(FileNotFoundError):
                found |= {folder + name for name in os.listdir(self.path / folder)}  # noqa: PTH208
        return wanted & found

    def _read(self) -> Record | None:
        if not (path := self.path / RECORD).exists():
            return None
        reading.check_version(path, data := reading.read_json(path), FORMAT_VERSION)
        return parse(Record, data, f"{path}: ")

    def _check_settings(self, earlier: Record) -> None:
        if earlier.model_digest != self._record.model_digest:
            raise UserError(
                f"{self.path} holds samples of another model: {earlier.model}, with the weights "
                f"and the card that it had then. {_REMEDY}"
            )
        then, now = earlier.settings, self._record.settings
        changes = [
            f"{flag} was {then.get(flag, 'not given')}, and is {now.get(flag, 'not given')}"
            for flag in then | now
            if then.get(flag) != now.get(flag)
        ]
        if changes:
            raise UserError(
                f"{self.path} holds samples with other settings: {'; '.join(changes)}. {_REMEDY}"
            )

    def _is_ours(self, record: Record | None) -> bool:
        if record:
            self._check_settings(record)
        return record is not None and record.files == self._record.files

    def _write_record(self) -> None:
        path = self.path / RECORD
        is_new = not path.exists()
        if self._is_ours(self.check()):
            return
        self.place(LISTING).touch()  # first, since a record with no listing counts as left over
        text = json.dumps(plain(self._record), indent=2) + "\n"
        if not is_new:
            files.write_text(path, text)
        elif not files.create_text(path, text):
            self._write_record()  # another process came first

    def _keep_edited_listing(self) -> None:
        """Copy a listing that has rows which are not ours, since it is about to be replaced."""
        if not (listing := self.path / LISTING).exists():
            return
        *lines, _unfinished = listing.read_bytes().decode(errors="replace").split("\n")
        if set(filter(None, map(str.strip, lines))) - set(self._rows.values()):
            kept = listing.with_name(f"{LISTING}.{files.sha256(listing)[:8]}.bak")
            shutil.copyfile(listing, kept)
            logger.warning("%s has changed since it was written. It is kept as %s.", listing, kept)


def _by_content(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options with a hash in place of each file, so that a file may move, but not change."""
    return {
        name: f"a file with the SHA-256 {once(files.sha256, value)[:16]}"
        if isinstance(value, Path)
        else value
        for name, value in options.items()
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _model_digest(saved: SavedModel) -> str:
    """A digest of all in a model that bears on its samples, wherever its files lie."""
    card = saved.card
    links = filter(None, [card.encoders, card.tokenizer])
    return _digest(
        [
            files.digest(model_folders.shards_of(saved.weights)),
            *(card.model_config, card.classes, card.sampler, card.negative_prompt, card.fps),
            card.lora and [card.lora.rank, card.lora.alpha],
            *(["fix_prompts"] if card.fix_prompts else []),
            *(link.digest or link.revision for link in links),
            *(_model_digest(other) for other in (saved.base, saved.codec) if other),
        ]
    )
