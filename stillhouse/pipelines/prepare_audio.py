"""From a folder of recordings to a manifest for each split."""

import logging
from collections.abc import Callable
from pathlib import Path

from ..base import files
from ..base.errors import UserError
from ..base.extras import need
from ..base.rng import seed_from
from ..data.audio.files import SUFFIXES, read_audio, read_header
from ..data.audio.manifest import MANIFESTS, Recording, write_manifest
from ..data.prepared import INDEX

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_HELD_OUT = 20  # one file in this many validates, and another evaluates
_PROBE_S = 0.25
_NOTES = (".json", ".txt")


def prepare_audio(
    source: Path, out: Path, progress: Callable[[int, int], None] = lambda done, total: None
) -> dict[str, list[Recording]]:
    """The recordings stay where they are, and the manifests name them by their whole paths."""
    need("soundfile")
    if not source.is_dir():
        raise UserError(f"{source} is not a folder.")
    index = files.read_json(out / INDEX) if (out / INDEX).is_file() else None
    ours = isinstance(index, dict) and index.get("kind") == "audio"
    if not ours and out.exists() and (not out.is_dir() or files.visible_files(out)):
        raise UserError(f"{out} is not empty, and is not prepared audio. Name a new folder.")
    source, found = source.absolute(), list[Recording]()
    paths = [p for p in files.visible_files(source) if not p.is_relative_to(out.absolute())]
    for done, path in enumerate(paths, start=1):
        if path.suffix.lower() not in _NOTES:
            try:
                found.append(_probed(path))
            except Exception as error:  # each decoder has kinds of its own
                reason = getattr(error, "strerror", None) or error
                logger.warning("Skipped %s: %s.", path.relative_to(source), reason)
        progress(done, len(paths))
    if not found:
        raise UserError(f"Found no readable audio in {source}. It reads {', '.join(SUFFIXES)}.")
    splits = _split(found, source)
    texts = {name: [r.path for r in recordings] for name, recordings in splits.items()}
    digest = f"{seed_from(texts, [r.duration for r in found]):x}"
    if ours and index and index.get("source") != digest:
        raise UserError(
            f"{out} was prepared from other files. Name a new folder, or delete that one."
        )
    out.mkdir(parents=True, exist_ok=True)
    files.write_json(
        out / INDEX, {"format_version": FORMAT_VERSION, "kind": "audio", "source": digest}
    )
    for name in sorted(splits, key=lambda name: name == "train"):  # whose manifest marks the end
        (out / name).mkdir(exist_ok=True)
        write_manifest(splits[name], out / name / MANIFESTS[0])
    return splits


def _probed(path: Path) -> Recording:
    """Its two ends are decoded, since a file that was cut short may keep its header."""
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
    """By whole files, in an order that their names fix."""
    order = sorted(recordings, key=lambda r: seed_from(Path(r.path).relative_to(source).as_posix()))
    count = max(len(order) // _HELD_OUT, 1)
    valid, evaluate, train = order[:count], order[count : 2 * count], order[2 * count :]
    if not train:
        logger.warning("With %d file(s), not every split can have its own.", len(order))
        train, evaluate = order[-1:], valid
    splits = {"train": train, "valid": valid, "evaluate": evaluate, "generate": evaluate}
    return {name: sorted(each, key=lambda r: r.path) for name, each in splits.items()}
