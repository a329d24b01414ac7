"""Models on the Hugging Face hub. A complete copy in the cache is used without any network."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PurePosixPath

import yaml

from . import expert_files, files, reading
from .errors import UserError
from .extras import need
from .layout import CARD
from .once import once

logger = logging.getLogger(__name__)

INDEX = "model_index.json"  # marks a diffusers pipeline
LORA_FILE = "pytorch_lora_weights.safetensors"
AUDIOCRAFT_FILES = ("state_dict.bin", "compression_state_dict.bin")  # a model, and its codec
OMNIVOICE_CODEC = "audio_tokenizer"  # a folder inside its checkpoint
OPTIONAL_PARTS = ("safety_checker", "feature_extractor", "image_encoder")
_WEIGHTLESS = ("scheduler", "image_processor")
_MESSAGE_LETTERS = 1000

# In order of preference. `.bin` files are read with weights_only=True. huggingface_hub's
# constants name neither diffusers' files nor fp16 variants, and it has no rule to choose a copy.
_STEMS = ("diffusion_pytorch_model", "model", "pytorch_model")
_WEIGHTS = [
    name
    for stem in _STEMS
    for name in (
        *(f"{stem}.safetensors", f"{stem}.safetensors.index.json", f"{stem}.fp16.safetensors"),
        *(f"{stem}.bin", f"{stem}.bin.index.json"),
    )
]
_WEIGHTS += [
    name
    for stem in _STEMS
    for name in (
        f"{stem}.bf16.safetensors",
        *(f"{stem}.safetensors.index.{variant}.json" for variant in ("bf16", "fp16")),
    )
]
_VOCABULARIES = (["tokenizer.json"], ["vocab.json", "merges.txt"], ["vocab.txt"], ["spiece.model"])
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
        return Path(here) if _is_complete(Path(here)) else None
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


def components(pipeline: Path) -> dict[str, str]:
    """The class of each part of a diffusers pipeline."""
    index = reading.read_json(pipeline / INDEX)
    parts = index.items() if isinstance(index, dict) else ()
    return {name: entry[-1] for name, entry in parts if isinstance(entry, list) and entry[-1]}


def pipeline_class(pipeline: Path) -> str | None:
    """The class that a diffusers pipeline was saved as."""
    index = reading.read_json(pipeline / INDEX)
    return index.get("_class_name") if isinstance(index, dict) else None


def model_type(folder: Path) -> str | None:
    """The `model_type` in the config of a model in transformers' layout."""
    config = reading.read_json(path) if (path := folder / "config.json").is_file() else None
    return config.get("model_type") if isinstance(config, dict) else None


def part(pipeline: Path, name: str) -> Path:
    """A component's folder. The oldest pipelines keep their files together."""
    flat = (pipeline / "scheduler_config.json").exists() and not (pipeline / name).is_dir()
    return pipeline if flat else pipeline / name


def weights_in(folder: Path) -> Path | None:
    """One copy of a model's weights: a file, or the index of its shards."""
    return next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)


def variant_of(weights: Path | None) -> str | None:
    """The `variant` with which diffusers and transformers find a file that `weights_in` chose."""
    return next((v for v in ("fp16", "bf16") if weights and f".{v}." in weights.name), None)


def weight_files(folder: Path) -> list[Path]:
    return shards_of(path) if (path := weights_in(folder)) else []


def files_by_prefix(path: Path) -> dict[str, list[Path]]:
    """The files that a card's checkpoint stands for, by the prefix that their tensors' names get.

    A pipeline's index stands for both experts, as does the second LoRA file of an export.
    """
    if path.name == expert_files.LORA_FILES["low"]:
        return {f"{e}.": [path.with_name(name)] for e, name in expert_files.LORA_FILES.items()}
    found = {}
    for expert, name in expert_files.PARTS.items() if path.name == INDEX else ():
        if (weights := weights_in(path.with_name(name))) is None:
            raise UserError(f"Found no weights in {path.with_name(name)}.")
        found[f"{expert}."] = _shards(weights)
    return found or {"": _shards(path)}


def shards_of(path: Path) -> list[Path]:
    return [shard for own in files_by_prefix(path).values() for shard in own]


def _shards(path: Path) -> list[Path]:
    if not (path.suffix == ".json" and ".index." in path.name):
        return [path]
    names = reading.read_json(path).get("weight_map", {}).values()
    return [path.with_name(name) for name in sorted(set(names))]


def spare_weights(folder: Path) -> set[Path]:
    """Other copies of a model's weights, in other precisions and formats."""
    suffixes = (".safetensors", ".bin", ".ckpt", ".msgpack", ".h5", ".onnx", ".onnx_data", ".ot")
    copies = (p for p in folder.iterdir() if p.suffix in suffixes or ".index." in p.name)
    return set(copies) - {weights_in(folder), *weight_files(folder)}


def licence_of(folder: Path) -> str | None:
    """The licence that the front matter of a model's README declares, if it can be read."""
    parse = need("huggingface_hub").RepoCard
    with suppress(UserError, yaml.YAMLError, ValueError, TypeError):
        text = reading.read_text(folder / "README.md")  # `RepoCard.load` takes no UTF-16 or limit
        reading.check_extent(text.lstrip().removeprefix("---").partition("\n---")[0], folder)
        front = parse(text).data if text.lstrip().startswith("---") else {}  # or it would warn
        name = front.get("license_name") or front["license"] if "license" in front else None
        return ", ".join(name) if isinstance(name, list) else name and str(name)
    return None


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


def _is_complete(folder: Path) -> bool:
    def has_weights(here: Path) -> bool:
        found = weight_files(here)
        return bool(found) and all(path.exists() for path in found)

    def has_vocabulary(here: Path) -> bool:
        return any(all((here / name).exists() for name in names) for names in _VOCABULARIES)

    def whole(name: str) -> bool:
        here = part(folder, name)
        if name.startswith("tokenizer"):
            return has_vocabulary(here)
        return any(here.glob("*config.json")) and (name in _WEIGHTLESS or has_weights(here))

    if (folder / INDEX).exists():
        return all(whole(name) for name in components(folder) if name not in OPTIONAL_PARTS)
    if (folder / AUDIOCRAFT_FILES[0]).exists() and not has_weights(folder):
        return (folder / AUDIOCRAFT_FILES[1]).exists()
    if (codec := folder / OMNIVOICE_CODEC).is_dir() and not has_weights(codec):
        return False
    reads = has_vocabulary(folder) or (folder / "preprocessor_config.json").exists()
    return has_weights(folder) and ((folder / CARD).exists() or reads)


def _needed(names: list[str]) -> list[str]:
    """Patterns for the files to download: the small ones, and one copy of each folder's weights."""
    wanted = list(need("huggingface_hub.utils").filter_repo_objects(names, allow_patterns=_SMALL))
    for folder in {PurePosixPath(name).parent for name in names}:
        best = next((name for name in _WEIGHTS if str(folder / name) in names), None)
        if best and best.endswith(".index.json"):
            best = best.removesuffix(".index.json").replace(".", "-*-of-*.")
        elif best and best.endswith(".json"):  # the shards of a variant have had two kinds of name
            best = f"{best.partition('.')[0]}*.{variant_of(Path(best))}*safetensors"
        wanted += [str(folder / best)] if best else []
    alone = not any(name in names for name in _WEIGHTS)  # with no copy for transformers
    return wanted + [name for name in AUDIOCRAFT_FILES if alone and name in names]
