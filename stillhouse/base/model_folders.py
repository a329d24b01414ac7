"""The folders in which diffusers, transformers and their peers keep a model."""

from contextlib import suppress
from pathlib import Path

import yaml

from . import expert_files, reading
from .errors import UserError
from .extras import need
from .layout import CARD

INDEX = "model_index.json"  # marks a diffusers pipeline
LORA_FILE = "pytorch_lora_weights.safetensors"
AUDIOCRAFT_FILES = ("state_dict.bin", "compression_state_dict.bin")  # a model, and its codec
OMNIVOICE_CODEC = "audio_tokenizer"  # a folder inside its checkpoint
OPTIONAL_PARTS = ("safety_checker", "feature_extractor", "image_encoder")
_WEIGHTLESS = ("scheduler", "image_processor")
# In order of preference. `.bin` files are read with weights_only=True. huggingface_hub's
# constants name neither diffusers' files nor fp16 variants, and it has no rule to choose a copy.
_STEMS = ("diffusion_pytorch_model", "model", "pytorch_model")
WEIGHT_FILES = [
    name
    for stem in _STEMS
    for name in (
        *(f"{stem}.safetensors", f"{stem}.safetensors.index.json", f"{stem}.fp16.safetensors"),
        *(f"{stem}.bin", f"{stem}.bin.index.json"),
    )
]
WEIGHT_FILES += [
    name
    for stem in _STEMS
    for name in (
        f"{stem}.bf16.safetensors",
        *(f"{stem}.safetensors.index.{variant}.json" for variant in ("bf16", "fp16")),
    )
]
_VOCABULARIES = (["tokenizer.json"], ["vocab.json", "merges.txt"], ["vocab.txt"], ["spiece.model"])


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
    return next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)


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


def is_complete(folder: Path) -> bool:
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
