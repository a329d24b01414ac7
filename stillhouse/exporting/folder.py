"""A model as a folder that needs nothing else, in diffusers' layout where it is theirs."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base import files, hub, reading
from ..base.errors import UserError
from ..base.extras import need
from ..base.layout import CARD, WEIGHTS
from ..cards.card import ModelCard
from ..cards.dependency_copies import copy_encoders, with_encoders_in
from ..cards.saved import SavedModel
from ..models.diffusers_family import DiffusersFamily, StockSampling
from ..models.encoders import folder_of
from ..models.lora import for_diffusers
from ..models.weights import fill, write_weights
from .audio import write_audio_model
from .readme import readme
from .stock import snippet, stock_sampling

_DIFFUSERS_WEIGHTS = "diffusion_pytorch_model.safetensors"


def export(saved: SavedModel, out: Path, merge: bool = False) -> None:
    """Export a model. Unless `merge`, adapters stay apart where a stock pipeline can load them."""
    out, card = out.expanduser().resolve(), saved.card
    files.check_vacant(out)
    if card.family.task != "denoiser":
        with files.appearing(out) as folder:
            return write_audio_model(saved, folder)
    model, encoders = saved.empty(), saved.encoders
    fill(model, saved.tensors(), saved.weights)  # on the meta device, this only checks them
    # diffusers runs no sparse or causal attention, and no video pipeline without a VAE.
    plain = not (model.causal or model.additions())
    stock = card.family if plain and isinstance(card.family, DiffusersFamily) else None
    with files.appearing(out) as folder:
        code = None
        if stock and not (model.makes_video and not (encoders and encoders.vae)):
            sampling, apart = stock_sampling(card, model, encoders), stock.loads_lora and not merge
            card = _write_pipeline(saved, stock, sampling, model.shape, folder, apart)
            code = snippet(stock, model, sampling, bool(card.lora))
        else:
            config = stock.stock_config(card.model_config, model.shape) if stock else None
            card = _write_own(saved, folder, config)
        card.save(folder / CARD)
        files.write_text(folder / "README.md", readme(card, code, bool(saved.card.lora), model))


def _write_own(saved: SavedModel, folder: Path, stock_config: dict[str, Any] | None) -> ModelCard:
    """Write the weights and the encoders. With a `stock_config`, diffusers' class loads them."""
    weights = folder / (_DIFFUSERS_WEIGHTS if stock_config else WEIGHTS)
    write_weights(saved.tensors(), weights)
    card = replace(saved.card, checkpoint=str(weights), lora=None, base=None)
    if stock_config:
        files.write_json(folder / "config.json", stock_config)
    return with_encoders_in(card, folder)


def _write_pipeline(
    saved: SavedModel,
    family: DiffusersFamily,
    sampling: StockSampling,
    shape: tuple[int, ...],
    folder: Path,
    apart: bool,
) -> ModelCard:
    card, diffusers = saved.card, need("diffusers")
    part, index = folder / family.part, dict[str, Any]()
    if card.encoders:
        copy_encoders(folder_of(card.encoders), folder, leave=(part.name, "scheduler"))
        index = reading.read_json(folder / hub.INDEX)
        absent = [name for name in hub.OPTIONAL_PARTS if not (folder / name).is_dir()]
        index |= {name: [None, None] for name in absent if name in index}
        card = replace(card, encoders=replace(card.encoders, copy=str(folder)))
    elif family.encoder_parts:
        raise UserError(f"{saved.reference} names no encoders, which its pipeline needs.")

    if (scheduler := sampling.scheduler) is None:
        scheduler = family.stock_scheduler(card.model_config, sampling)
    scheduler.save_pretrained(folder / "scheduler")
    index |= {
        "_diffusers_version": diffusers.__version__,
        "_class_name": family.pipeline_class,
        "scheduler": ["diffusers", type(scheduler).__name__],
        part.name: ["diffusers", family.denoiser_class],
    }
    files.write_json(folder / hub.INDEX, {k: v for k, v in index.items() if k != "_name_or_path"})
    part.mkdir()
    files.write_json(part / "config.json", family.stock_config(card.model_config, shape))

    whole = replace(card, checkpoint=str(part / _DIFFUSERS_WEIGHTS), lora=None, base=None)
    if not (apart and saved.base and card.lora and card.base):
        write_weights(saved.tensors(), part / _DIFFUSERS_WEIGHTS)
        return whole
    write_weights(saved.base.tensors(), part / _DIFFUSERS_WEIGHTS)
    base = replace(saved.base.card, checkpoint=whole.checkpoint, lora=None, base=None)
    replace(base, encoders=card.encoders).save(part / CARD)
    getattr(diffusers, family.pipeline_class).save_lora_weights(
        folder,
        **{
            f"{part.name}_lora_layers": for_diffusers(saved.stored()),
            f"{part.name}_lora_adapter_metadata": card.lora.peft_config().to_dict(),  # has alpha
        },
    )
    shutil.copymode(part / CARD, folder / hub.LORA_FILE)
    link = replace(card.base, copy=str(part))
    return replace(card, checkpoint=str(folder / hub.LORA_FILE), base=link)
