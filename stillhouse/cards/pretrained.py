"""A card for a diffusers pipeline, a codec or MusicGen, as it was released."""

from pathlib import Path
from typing import Any

from ..base import hub, reading
from ..base.errors import UserError
from ..models import ADAPTED
from ..models.encoders import link_to
from ..models.musicgen.stock import musicgen_card
from .card import ModelCard

_PIPELINES = {  # by family: the denoiser's part, the stock class, and its usual guidance
    "qwen_image": ("transformer", "QwenImagePipeline", 4.0),
    "text_unet": ("unet", "StableDiffusionPipeline", 7.5),
    "unet": ("unet", "DDPMPipeline", 1.0),
    "wan": ("transformer", "WanPipeline", 5.0),
}
_OF_OTHER_PIPELINES = {
    *("text_encoder_2", "transformer_2", "vqvae", "controlnet", "bert", "prior", "processor")
}
_CODECS = {"encodec": "seanet", "higgs_audio_v2_tokenizer": "higgs"}  # families, by their types
_STEPS = 50
# The attention layers of early releases.
_RENAMED = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_WEIGHT_NORM = {"weight_g": "original0", "weight_v": "original1"}  # as torch once named them


def part_name(family: str) -> str:
    return _PIPELINES[family][0]


def stock_class(family: str) -> str:
    return _PIPELINES[family][1]


def current_name(name: str) -> str:
    *path, layer, kind = ["", *name.split(".")]
    if kind in _WEIGHT_NORM:
        return f"{name.removesuffix(kind)}parametrizations.weight.{_WEIGHT_NORM[kind]}"
    return ".".join([*path[1:], _RENAMED[layer], kind]) if layer in _RENAMED else name


def is_of_transformers(folder: Path) -> bool:
    return hub.model_type(folder) in (*_CODECS, *hub.MUSICGEN)


def codec_card(name: str, network: dict[str, Any], weights: Path) -> ModelCard:
    return ModelCard(
        name=name,
        model_family=_CODECS[network.get("model_type", "encodec")],
        model_config={"network": {k: v for k, v in network.items() if k[:1] != "_"}},
        checkpoint=str(weights),
        license=hub.licence_of(weights.parent),
    )


def pretrained_card(name: str, folder: Path, revision: str | None) -> ModelCard:
    if is_of_transformers(folder):
        if (weights := hub.weights_in(folder)) is None:
            raise UserError(f"Found no weights in {folder}.")
        if hub.model_type(folder) in hub.MUSICGEN:
            return musicgen_card(name, folder, weights, revision)
        return codec_card(name, reading.read_json(folder / "config.json"), weights)
    if not (folder / hub.INDEX).is_file():
        raise UserError(
            f"{folder} has no {hub.INDEX}. Name a whole diffusers pipeline, as `save_pretrained` "
            "writes it, so that its scheduler is known, or transformers' EnCodec or MusicGen."
        )
    parts = hub.components(folder)
    found = [f for f, (*_, kind) in ADAPTED.items() if parts.get(part_name(f)) == kind]
    spare = _OF_OTHER_PIPELINES & parts.keys()
    if not found or spare or (found[0] != "unet") != ("vae" in parts and "text_encoder" in parts):
        raise UserError(
            f"{name} is made of {', '.join(parts.values())}, which is not supported. These are: "
            f"{', '.join(kind for _, kind, _ in _PIPELINES.values())}."
        )
    family, link = found[0], link_to(name, revision)
    network = hub.part(folder, part_name(family))
    configs = {
        "network": network / "config.json",
        "scheduler": hub.part(folder, "scheduler") / "scheduler_config.json",
    }
    if (weights := hub.weights_in(network)) is None:
        raise UserError(f"Found no weights in {network}.")
    config = {
        key: {k: v for k, v in reading.read_json(path).items() if not k.startswith("_")}
        for key, path in configs.items()
    }
    sampler = {"method": "euler", "steps": _STEPS, "guidance": _PIPELINES[family][2]}
    if family == "wan":
        scheduler = config.pop("scheduler")
        sampler["shift"] = float(scheduler.get("flow_shift") or scheduler.get("shift") or 1)
        if reading.read_json(folder / "vae" / "config.json").get("patch_size"):
            raise UserError(f"{name} has the VAE of Wan 2.2, which is not supported. Wan 2.1 is.")
    return ModelCard(
        name=name,
        model_family=family,
        model_config=config,
        sampler=sampler,
        checkpoint=str(weights),
        encoders=link if "vae" in parts else None,
        license=link.license,
    )
