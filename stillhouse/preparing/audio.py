"""Preparing a folder of recordings: a manifest for each split."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..base import files
from ..base.errors import UserError
from ..base.extras import need
from ..base.rng import seed_from
from ..data.audio.files import SUFFIXES, read_audio, read_header
from ..data.audio.manifest import MANIFESTS, Recording, write_manifest
from ..data.prepared import INDEX
from ..data.sources import read_captions
from ..data.tables import OtherTable
from .folder import claim

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_HELD_OUT = 20  # one file in this many validates, and another evaluates
_PROBE_S = 0.25
_NOTES = (".json", ".txt")
_TABLES = (".csv", ".tsv", ".jsonl")
_JSON_TABLES = ("metadata.json", "captions.json")


@dataclass(frozen=True, kw_only=True)
class AudioIndex:
    format_version: int = FORMAT_VERSION
    kind: Literal["audio"] = "audio"
    source: str  # a fingerprint of the files and their splits


def prepare_audio(
    source: Path, out: Path, progress: Callable[[int, int], None] = lambda done, total: None
) -> dict[str, list[Recording]]:
    """Write each split's manifest. The recordings stay in place, named by absolute paths."""
    need("soundfile")
    if not source.is_dir():
        raise UserError(f"{source} is not a folder.")
    source, found = source.absolute(), list[Recording]()
    paths = [p for p in files.visible_files(source) if not p.is_relative_to(out.absolute())]
    captions = _captions(paths)
    for done, path in enumerate(paths, start=1):
        if path.suffix.lower() not in _NOTES + _TABLES:
            try:
                found.append(replace(_probed(path), description=captions.get(path)))
            except Exception as error:  # each decoder has kinds of its own
                reason = getattr(error, "strerror", None) or error
                logger.warning("Skipped %s: %s.", path.relative_to(source), reason)
        progress(done, len(paths))
    if not found:
        raise UserError(f"Found no readable audio in {source}. Supported: {', '.join(SUFFIXES)}.")
    splits = _split(found, source)
    texts = {name: [r.path for r in recordings] for name, recordings in splits.items()}
    digest = f"{seed_from(texts, [r.duration for r in found]):x}"
    claim(out, AudioIndex(source=digest), [INDEX])
    for name in sorted(splits, key=lambda name: name == "train"):  # whose manifest marks the end
        (out / name).mkdir(exist_ok=True)
        write_manifest(splits[name], out / name / MANIFESTS[0])
    return splits


def _captions(paths: list[Path]) -> dict[Path, Any]:
    """Each file's caption or captions in the tables. Sidecars and `.txt` are read in training."""
    sounds = [path for path in paths if path.suffix.lower() in SUFFIXES]
    found: dict[Path, dict[str, None]] = defaultdict(dict)
    for table in paths:
        if table.suffix.lower() in _TABLES or table.name.lower() in _JSON_TABLES:
            try:
                for path, text in read_captions(table, sounds):
                    found[path][text] = None
            except OtherTable as error:
                logger.warning("Skipped a table, which gives no captions: %s", error)
    return {path: list(texts) if len(texts) > 1 else min(texts) for path, texts in found.items()}


def _probed(path: Path) -> Recording:
    """Check a recording by decoding both ends, since a truncated file may keep its header."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError("it is not audio, by its name")
    duration_s, rate = read_header(path)
    if not read_audio(path, 0, _PROBE_S)[0].numel():
        raise ValueError("it is empty")
    if not read_audio(path, max(duration_s - 2 * _PROBE_S, 0), _PROBE_S)[0].numel():
        wav, _ = read_audio(path)
        logger.warning(
            "%s has %.1f s of the %.1f s it claims.", path, wav.shape[1] / rate, duration_s
        )
        duration_s = wav.shape[1] / rate
    return Recording(str(path), duration_s, rate)


def _split(recordings: list[Recording], source: Path) -> dict[str, list[Recording]]:
    """Assign whole files to splits, in an order that their names fix."""
    order = sorted(recordings, key=lambda r: seed_from(Path(r.path).relative_to(source).as_posix()))
    count = max(len(order) // _HELD_OUT, 1)
    valid, evaluate, train = order[:count], order[count : 2 * count], order[2 * count :]
    if not train:
        logger.warning("With %d file(s), not every split can have its own.", len(order))
        train, evaluate = order[-1:], valid
    splits = {"train": train, "valid": valid, "evaluate": evaluate, "generate": evaluate}
    return {name: sorted(each, key=lambda r: r.path) for name, each in splits.items()}
