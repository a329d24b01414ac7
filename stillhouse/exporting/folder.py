"""A model as a folder that needs nothing else, in diffusers' layout where it is theirs."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base import files, hub, reading
from ..base.errors import UserError
from ..base.extras import need
from ..base.layout import CARD, WEIGHTS
from ..base.rng import CPU
from ..cards.card import ModelCard
from ..cards.dependency_copies import copy_encoders, with_encoders_in
from ..cards.pretrained import part_name, stock_class
from ..cards.saved import SavedModel
from ..models import ADAPTED, AUDIO
from ..models.base import Denoiser
from ..models.encoders import Encoders, folder_of
from ..models.lora import for_diffusers
from ..models.weights import fill, write_weights
from .audio import write_audio_model
from .readme import readme
from .stock import scheduler_for, snippet

_DIFFUSERS_WEIGHTS = "diffusion_pytorch_model.safetensors"


def export(saved: SavedModel, out: Path, merge: bool = False) -> None:
    """Adapters stay apart from their base where a stock pipeline can load them, unless `merge`."""
    out, card = out.expanduser().absolute(), saved.card
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not empty. Name a new folder.")
    if card.model_family in AUDIO:
        with files.appearing(out.resolve()) as folder:
            return write_audio_model(saved, folder)
    model = saved.empty()
    fill(model, saved.tensors(), saved.weights)  # on the meta device, this only checks them
    apart = bool(card.lora) and not merge and card.model_family != "unet"
    encoders = Encoders(card.encoders, CPU) if card.encoders else None
    # No stock pipeline runs a sparse or a causal Wan, or one that has no VAE.
    stock_network = card.model_family in ADAPTED and not (model.causal or model.additions())
    stock_pipeline = stock_network and not (model.makes_video and not (encoders and encoders.vae))
    with files.appearing(out.resolve()) as folder:
        code = None
        if stock_pipeline:
            card = _write_pipeline(saved, model, folder, apart)
            code = snippet(card, model, encoders)
        else:
            card = _write_own(saved, folder, stock_network)
        card.save(folder / CARD)
        files.write_text(folder / "README.md", readme(card, code, bool(saved.card.lora)))


def _write_own(saved: SavedModel, folder: Path, stock_network: bool) -> ModelCard:
    """With `stock_network`, diffusers' class for it loads the folder."""
    weights = folder / (_DIFFUSERS_WEIGHTS if stock_network else WEIGHTS)
    write_weights(saved.tensors(), weights)
    card = replace(saved.card, checkpoint=str(weights), lora=None, base=None)
    if stock_network:
        files.write_json(folder / "config.json", _network_config(card))
    return with_encoders_in(card, folder)


def _network_config(card: ModelCard) -> dict[str, Any]:
    return {
        "_class_name": ADAPTED[card.model_family][2],
        "_diffusers_version": need("diffusers").__version__,
        **card.model_config["network"],
    }


def _write_pipeline(saved: SavedModel, model: Denoiser, folder: Path, apart: bool) -> ModelCard:
    card, diffusers = saved.card, need("diffusers")
    family, index = card.model_family, dict[str, Any]()
    part = folder / part_name(family)
    if card.encoders:
        copy_encoders(folder_of(card.encoders), folder, leave=(part.name, "scheduler"))
        index = reading.read_json(folder / hub.INDEX)
        absent = [name for name in hub.OPTIONAL_PARTS if not (folder / name).is_dir()]
        index |= {name: [None, None] for name in absent if name in index}
        card = replace(card, encoders=replace(card.encoders, copy=str(folder)))
    elif family != "unet":
        raise UserError(f"{saved.reference} names no encoders, which its pipeline needs.")

    scheduler = scheduler_for(card, model)
    scheduler.save_pretrained(folder / "scheduler")
    index |= {
        "_diffusers_version": diffusers.__version__,
        "_class_name": stock_class(family),
        "scheduler": ["diffusers", type(scheduler).__name__],
        part.name: ["diffusers", ADAPTED[family][2]],
    }
    files.write_json(folder / hub.INDEX, {k: v for k, v in index.items() if k != "_name_or_path"})
    network = _network_config(card)
    if part.name == "unet":
        _, height, width = model.shape
        network["sample_size"] = height if height == width else [height, width]
    part.mkdir()
    files.write_json(part / "config.json", network)

    whole = replace(card, checkpoint=str(part / _DIFFUSERS_WEIGHTS), lora=None, base=None)
    if not (apart and saved.base and card.lora and card.base):
        write_weights(saved.tensors(), part / _DIFFUSERS_WEIGHTS)
        return whole
    write_weights(saved.base.tensors(), part / _DIFFUSERS_WEIGHTS)
    base = replace(saved.base.card, checkpoint=whole.checkpoint, lora=None, base=None)
    replace(base, encoders=card.encoders).save(part / CARD)
    getattr(diffusers, stock_class(family)).save_lora_weights(
        folder,
        **{
            f"{part.name}_lora_layers": for_diffusers(saved.stored()),
            f"{part.name}_lora_adapter_metadata": card.lora.peft_config().to_dict(),  # has alpha
        },
    )
    shutil.copymode(part / CARD, folder / hub.LORA_FILE)
    link = replace(card.base, copy=str(part))
    return replace(card, checkpoint=str(folder / hub.LORA_FILE), base=link)
