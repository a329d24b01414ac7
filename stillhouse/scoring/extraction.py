"""Turning a folder's samples into features, a block of files at a time, through a cache."""

import hashlib
import itertools
import json
import logging
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.progress import tracked
from ..base.tensors import write_tensors
from ..data.skips import reason_of
from ..data.sources.media import stamp_of
from .folders import Folder, Sample

logger = logging.getLogger(__name__)

T = TypeVar("T")

FORMAT_VERSION = 1  # raise it with any change to how samples are read, or to their features
_BLOCK_FILES = 256  # on average


class FeatureCache:
    """The features that one model gives, in a file for each block of samples."""

    def __init__(self, *maker: object) -> None:
        self.folder = files.outputs_dir() / "cache" / f"features_v{FORMAT_VERSION}_{_hash(maker)}"
        self._writable = True

    def path_of(self, block: Sequence[Sample]) -> Path:
        """A block's entry, whose name changes with any of its files."""
        states = [_state(path) for path in dict.fromkeys(sample.path for sample in block)]
        return self.folder / f"{_hash([[sample.name for sample in block], states])}.safetensors"

    def write(self, path: Path, features: Tensor, unreadable: dict[str, str]) -> None:
        notes = {"format_version": str(FORMAT_VERSION), "unreadable": json.dumps(unreadable)}
        try:
            if self._writable:
                self.folder.mkdir(parents=True, exist_ok=True)
                write_tensors({"features": features.contiguous()}, path, notes)
        except (OSError, UserError) as error:
            logger.warning("The real features are not cached: %s", error)
            self._writable = False


def read_entry(path: Path) -> tuple[Tensor, dict[str, str]] | None:
    """A cached block's features and its unreadable files, or None if they must be made."""
    if not os.path.exists(path):  # noqa: PTH110 (which never raises)
        return None
    try:
        with safe_open(path, framework="pt") as file:
            return file.get_tensor("features").clone(), json.loads(file.metadata()["unreadable"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        logger.warning("Cannot read %s (%s), so it is made again.", path, error)
        return None


def extract(
    folder: Folder,
    read: Callable[[Sample], T],
    embed: Callable[[Iterator[T]], Tensor],
    cache: FeatureCache | None = None,
) -> list[Tensor]:
    """Embed each block of the samples. Those that cannot be read join `folder.unreadable`."""
    logger.info("Reading %s samples in %s.", f"{len(folder.samples):,}", folder.path)
    results, cached = [], 0
    for block in tracked(list(_blocks(folder.samples)), "Reading", "blocks of files"):
        if (path := cache and cache.path_of(block)) and (entry := read_entry(path)):
            (features, unreadable), cached = entry, cached + len(block)
            results.append(features)
        else:
            errors: dict[Sample, Exception] = {}
            inputs = _readable(block, read, errors)
            first = list(itertools.islice(inputs, 1))
            results += [embed(itertools.chain(first, inputs)).cpu()] if first else []
            unreadable = {s.name: reason_of(error, s.path) for s, error in errors.items()}
            if cache and path and first and not any(map(_may_pass, errors.values())):
                cache.write(path, results[-1], unreadable)
        folder.unreadable |= unreadable
    if cache and cached:
        logger.info("The features of %s were cached, in %s.", f"{cached:,}", cache.folder)
    if not results:
        name, reason = next(iter(folder.unreadable.items()))
        raise UserError(f"No sample in {folder.path} can be read. The first is {name}: {reason}.")
    return results


def batches(items: Iterator[T], size: int) -> Iterator[list[T]]:
    while batch := list(itertools.islice(items, size)):
        yield batch


def _readable(
    block: Sequence[Sample], read: Callable[[Sample], T], errors: dict[Sample, Exception]
) -> Iterator[T]:
    for sample in block:
        try:
            yield read(sample)
        except UserError:  # such as a missing library, which is no fault of the file
            raise
        except Exception as error:  # each decoder has kinds of its own
            if sample.pixels:
                raise
            errors[sample] = error.with_traceback(None)


def _may_pass(error: Exception) -> bool:
    """Whether an error came from the system, so that the same file may be readable next time."""
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and bool(error.errno))


def _blocks(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    """Split where the names' hashes say, so that a file that comes or goes changes one block."""
    block: list[Sample] = []
    for sample in samples:
        block.append(sample)
        if (
            zlib.crc32(os.fsencode(sample.name)) % _BLOCK_FILES == 0
            or len(block) > 4 * _BLOCK_FILES
        ):
            yield block
            block = []
    yield from filter(None, [block])


def _state(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return stamp_of(path), status.st_mtime_ns, status.st_ctime_ns  # a copy may keep the mtime


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
