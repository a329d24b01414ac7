"""Models on the Hugging Face hub. A complete copy in the cache is used without any network."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PurePosixPath

from . import expert_files, files
from .errors import UserError
from .extras import need
from .model_folders import (
    AUDIOCRAFT_FILES,
    INDEX,
    LORA_FILE,
    WEIGHT_FILES,
    components,
    is_complete,
    variant_of,
)
from .once import once

logger = logging.getLogger(__name__)

_MESSAGE_LETTERS = 1000

_SMALL = ["*.json", "*.txt", "*.model", "*.jinja", "*.md", "*.yaml", f"*{LORA_FILE}", "LICENSE*"]
_SMALL += [expert_files.LORA_FILES["low"]]

_pins: ContextVar[dict[str, str] | None] = ContextVar("pins", default=None)


@contextmanager
def pinning(commits: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Make each hub id mean one commit: that in `commits`, or else the first that it is found at.

    Yields the commits by id, which grow as models are located.
    """
    token = _pins.set(pins := dict(commits))
    try:
        yield pins
    finally:
        _pins.reset(token)


def locate(name: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder of a local model or a hub id, and for the latter its commit."""
    path = Path(name).expanduser().absolute()
    if name and path.is_dir():
        return path, None
    tried, (owner, _, inner) = f"{path} is not a folder, and", name.rpartition("/")
    if revision and "/" in owner and is_id(owner):  # a pinned link to a part of a release
        return _snapshot(owner, revision, tried) / inner, revision
    if not is_id(name):
        raise UserError(f"Found no pretrained model {name!r}: {tried} that is not a hub id.")
    if revision or (pins := _pins.get()) is None:
        folder = _snapshot(name, revision, tried)
        return folder, folder.name
    try:
        folder = _snapshot(name, pins.get(name), tried)
    except UserError:
        if name not in pins:
            raise
        folder = _snapshot(name, None, tried)  # the run's record decides whether this may do
        logger.warning("The commit %s of %s is neither cached nor on the hub.", pins[name], name)
    pins[name] = folder.name
    return folder, folder.name


def is_file(name: str) -> bool:
    """Whether `name` is one file of a release, here or on the hub."""
    return (path := Path(name).expanduser()).name in AUDIOCRAFT_FILES or path.is_file()


def release_of(name: str) -> str:
    """The folder or hub id that holds `name`, which may be a file or a folder inside a release."""
    path, owner = Path(name).expanduser(), name.rpartition("/")[0]
    if is_file(name):
        return owner or "."
    return owner if "/" in owner and is_id(owner) and not path.is_dir() else name


def _snapshot(name: str, revision: str | None, tried: str) -> Path:
    if folder := cached(name, revision):
        return folder
    try:
        logger.info("Downloading %s.", name)
        return download(name, revision)
    except need("huggingface_hub.errors").GatedRepoError as error:
        raise UserError(
            f"{name} is a gated model. The hub says:\n{_in_full(error)}\nAccept its terms on the "
            "hub, then run `hf auth login` or set HF_TOKEN."
        ) from None
    except Exception as error:  # the hub's client raises many kinds, its HTTP library's too
        answered = isinstance(error, need("huggingface_hub.errors").HfHubHTTPError)
        reason = _in_full(error) if answered else str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"Found no pretrained model {name!r}: {tried} it is neither whole in the cache nor "
            f"to be had from the hub ({reason}).\nFor an offline node, first run "
            "`stillhouse fetch` with the same overrides where there is a network."
        ) from None


def _in_full(error: Exception) -> str:
    """The hub's message on one line. Its first line alone is only a status code."""
    return " ".join(str(error).split())[:_MESSAGE_LETTERS]


def cached(name: str, revision: str | None = None) -> Path | None:
    """The cached folder of a hub id, if the copy is complete."""
    find = need("huggingface_hub").snapshot_download
    with suppress(OSError, ValueError):
        here = find(name, revision=revision, local_files_only=True, allow_patterns=["*config.json"])
        return Path(here) if is_complete(Path(here)) else None
    return None


def is_id(name: str) -> bool:
    """Whether `name` has the form of a hub id.

    The library's `validate_repo_id` would make a mistyped path ask for an optional extra.
    """
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII))


def peek(name: str) -> dict[str, str]:
    """The components of a pipeline on the hub; none if they cannot be had."""
    download_file = need("huggingface_hub").hf_hub_download
    with suppress(Exception):  # the hub's client raises many kinds
        return components(Path(download_file(name, INDEX)).parent)
    return {}


def download(name: str, revision: str | None) -> Path:
    """Download the needed files that the cache lacks, and return the model's folder."""
    hub = need("huggingface_hub")
    wanted = _needed(hub.list_repo_files(name, revision=revision))
    return Path(hub.snapshot_download(name, revision=revision, allow_patterns=wanted))


def sha256(path: Path) -> str:
    """A file's SHA-256. The cache names large files by it, so those are not read."""
    real = path.resolve(strict=True)
    # Link by link: a model's blob may itself link to a shared store, whose names are other hashes.
    while path.is_symlink():
        path = path.parent / path.readlink()
        if path.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", path.name):
            return path.name
    return once(files.sha256, real)


def cached_name(path: Path) -> str | None:
    """The hub id of the model that a file of the cache belongs to."""
    match = re.search(r"/models--([^/]+)/snapshots/[0-9a-f]{40}/", path.as_posix())
    return match[1].replace("--", "/") if match else None


def _needed(names: list[str]) -> list[str]:
    """Patterns for the files to download: the small ones, and one copy of each folder's weights."""
    wanted = list(need("huggingface_hub.utils").filter_repo_objects(names, allow_patterns=_SMALL))
    for folder in {PurePosixPath(name).parent for name in names}:
        best = next((name for name in WEIGHT_FILES if str(folder / name) in names), None)
        if best and best.endswith(".index.json"):
            best = best.removesuffix(".index.json").replace(".", "-*-of-*.")
        elif best and best.endswith(".json"):  # the shards of a variant have had two kinds of name
            best = f"{best.partition('.')[0]}*.{variant_of(Path(best))}*safetensors"
        wanted += [str(folder / best)] if best else []
    alone = not any(name in names for name in WEIGHT_FILES)  # with no copy for transformers
    return wanted + [name for name in AUDIOCRAFT_FILES if alone and name in names]
