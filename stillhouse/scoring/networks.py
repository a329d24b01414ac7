"""Loading the pretrained networks behind the scores."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..base import files, hub, model_folders, reading
from ..base.errors import UserError
from ..base.extras import need, quiet_transformers
from ..base.tensors import read_tensors
from ..metrics.picture_embedders import Backbone, Clip, Inception, PictureEmbedder
from ..metrics.speakers import XVectors
from ..models.encoders import loading
from .result import Result

T = TypeVar("T")

DEFAULTS = {
    "pictures": "facebook/dinov2-small",
    "sounds": "openai/whisper-tiny",
    "--clip-model": "openai/clip-vit-base-patch32",
    "--asr-model": "openai/whisper-tiny",
    "--speaker-model": "microsoft/wavlm-base-plus-sv",
}
_WEIGHT_SUFFIXES = (".pth", ".pt")


def optional(
    score: str, flag: str, name: str | None, default: str, load: Callable[[str], T], result: Result
) -> T | None:
    """Load the model of a score. Only the default may be unavailable, which leaves that out."""
    if name == "none":
        result.leave_out([score], f"{flag} is none")
        return None
    try:
        model = load(name or default)
    except UserError as error:
        if name:
            raise UserError(f"{flag}: {error}") from None
        reason = f"{default} cannot be loaded, and {flag} names no other model or folder"
        result.leave_out([score], f"{reason} ({str(error).splitlines()[0].rstrip('.')})", warn=True)
        return None
    result.models[score] = name or default
    return model


def folder_of(name: str) -> Path:
    try:
        return hub.locate(name)[0]
    except UserError as error:  # whose advice is for runs
        raise UserError(str(error).partition("\nFor an offline node")[0]) from None


def identity(name: str) -> list[str]:
    """Hashes of a model's weights and settings, which decide whether cached features are its."""
    if (path := Path(name).expanduser()).is_file():
        return [files.sha256(path)]
    folder = folder_of(name)
    return list(
        map(hub.sha256, [*model_folders.weight_files(folder), *sorted(folder.glob("*config.json"))])
    )


def picture_embedder(name: str, device: torch.device) -> PictureEmbedder:
    """Load an image model of transformers, or Inception if `name` is a file of weights."""
    if (path := Path(name).expanduser()).is_file() or path.suffix.lower() in _WEIGHT_SUFFIXES:
        return _inception(path, device)
    if model_folders.model_type(folder := folder_of(name)) == "clip":
        return clip(name, device)
    model, lacking = _pretrained("AutoModel", folder, may_lack=("pooler.",))
    if model.main_input_name != "pixel_values":
        raise UserError(f"{name} is a model of the type {model.config.model_type}, not of images.")
    if lacking:  # as a classifier's checkpoint does, which leaves the class token
        model.pooler = None
    return Backbone(model.to(device), _preprocessing(folder))


def clip(name: str, device: torch.device) -> Clip:
    if (kind := model_folders.model_type(folder := folder_of(name))) != "clip":
        raise UserError(f"{name} is a model of the type {kind}, and not clip.")
    with loading(folder):
        tokenizer = need("transformers").AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False
        )
    return Clip(_pretrained("CLIPModel", folder)[0].to(device), _preprocessing(folder), tokenizer)


def speaker_embedder(name: str, device: torch.device) -> XVectors:
    model, _ = _pretrained("AutoModelForAudioXVector", folder := folder_of(name))
    with loading(folder):
        extractor = need("transformers").AutoFeatureExtractor.from_pretrained(
            folder, trust_remote_code=False
        )
    return XVectors(name, extractor, model, device)


def _pretrained(auto: str, folder: Path, may_lack: Sequence[str] = ()) -> tuple[Any, bool]:
    """A frozen model, and whether it lacks weights. It may lack only those with these prefixes."""
    library = need("transformers")
    with loading(folder), quiet_transformers():  # about the heads that go unused
        model, report = getattr(library, auto).from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False
        )
        if missing := [k for k in report["missing_keys"] if not k.startswith(tuple(may_lack))]:
            raise ValueError(f"its weights lack {min(missing)}.")
    return model.float().requires_grad_(False).eval(), bool(report["missing_keys"])


def _preprocessing(folder: Path) -> dict[str, Any]:
    """The settings of a model's image processor, which may be part of a larger processor's."""
    if (path := folder / "preprocessor_config.json").is_file():
        return dict(reading.read_json(path))
    if (path := folder / "processor_config.json").is_file():
        return dict(reading.read_json(path).get("image_processor", {}))
    return {}


def _inception(path: Path, device: torch.device) -> Inception:
    # The library's own loading would run whatever code the file names, so it gets a clean copy.
    torch.save(read_tensors(path), weights := io.BytesIO())
    weights.seek(0)
    try:
        network = need("torch_fidelity").FeatureExtractorInceptionV3
    except RuntimeError as error:
        raise UserError(
            f"Cannot import torch-fidelity ({error}). Install a torchvision that suits your torch."
        ) from None
    try:
        return Inception(network("inception-v3-compat", ["2048"], weights).to(device))
    except RuntimeError:
        raise UserError(
            f"{path} does not hold FID's Inception. Use weights-inception-2015-12-05-6726825d.pth, "
            "from the releases of torch-fidelity."
        ) from None
