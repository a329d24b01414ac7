"""A model as a folder that needs nothing else, in diffusers' layout where it is theirs."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base import files, model_folders, reading
from ..base.errors import UserError
from ..base.expert_files import PARTS
from ..base.extras import need
from ..base.layout import CARD, WEIGHTS
from ..cards.adapters import whole_adapter
from ..cards.card import ModelCard
from ..cards.dependency_copies import copy_encoders, with_encoders_in
from ..cards.saved import SavedModel
from ..models.base import Denoiser
from ..models.diffusers_family import DiffusersFamily, StockSampling
from ..models.encoders import folder_of
from ..models.weights import fill, under, write_weights
from ..sampling.samplers import FewStepSampler
from .adapter import loading_lines, warn_if_base_is_trained, write_adapter
from .anyflow import anyflow_runs, write_anyflow
from .audio import write_audio_model
from .readme import readme
from .stock import snippet, stock_sampling

logger = logging.getLogger(__name__)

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
    stock = _stock_family(card, model)
    with files.appearing(out) as folder:
        code = None
        if anyflow_runs(saved, model):
            card, code = write_anyflow(saved, model, folder)
        elif stock and _has_pipeline(saved, model):
            sampling, apart = stock_sampling(card, model, encoders), stock.loads_lora and not merge
            card = _write_pipeline(saved, stock, sampling, model, folder, apart)
            code = snippet(stock, model, sampling, bool(card.lora))
        else:
            single = stock if model.boundary is None else None
            config = single.stock_config(card.model_config, model.shape) if single else None
            card = _write_own(saved, folder, config)
        if model.takes_sigma_end and not code and isinstance(card.family, DiffusersFamily):
            logger.warning("No pipeline of diffusers runs this flow map. Only Stillhouse loads it.")
        card.save(folder / CARD)
        files.write_text(folder / "README.md", readme(card, code, bool(saved.card.lora), model))


def export_adapter(saved: SavedModel, out: Path) -> None:
    """Export a model's LoRA without its base, and the scheduler that it samples with."""
    out, card = out.expanduser().resolve(), saved.card
    files.check_vacant(out)
    if not (adapter := whole_adapter(saved)):
        raise UserError(f"{saved.reference} has no LoRA adapter. Leave out --adapter-only.")
    model = saved.empty() if card.family.task == "denoiser" else None
    stock = _stock_family(card, model) if model else None
    if not (model and stock and stock.loads_lora and _has_pipeline(saved, model)):
        raise UserError(
            f"No stock pipeline loads an adapter for this {card.model_family} model and samples as "
            "it does. Leave out --adapter-only."
        )
    fill(model, saved.tensors(), saved.weights)  # on the meta device, this only checks them
    sampling = stock_sampling(card, model, saved.encoders)
    if (scheduler := sampling.scheduler) is None:
        scheduler = stock.stock_scheduler(card.model_config, sampling)
    warn_if_base_is_trained(adapter, "Export that model too, or leave out --adapter-only.")
    with files.appearing(out) as folder:
        scheduler.save_pretrained(folder / "scheduler")
        card = write_adapter(card, adapter, stock, folder)
        card = replace(card, encoders=card.encoders and replace(card.encoders, copy=None))
        card.save(folder / CARD)
        code = snippet(stock, model, sampling, True, loading_lines(adapter, scheduler, sampling))
        files.write_text(folder / "README.md", readme(card, code, True, model))


def _stock_family(card: ModelCard, model: Denoiser) -> DiffusersFamily | None:
    """The model's family, if diffusers runs the model: it has no sparse or causal attention."""
    plain = not (model.causal or model.additions())
    return card.family if plain and isinstance(card.family, DiffusersFamily) else None


def _has_pipeline(saved: SavedModel, model: Denoiser) -> bool:
    """Whether a stock pipeline can run the model. One for videos needs a VAE."""
    distilled = isinstance(saved.card.build_sampler(), FewStepSampler)
    if distilled and not saved.card.family.takes_any_levels:
        return False
    return not model.makes_video or bool(saved.encoders and saved.encoders.vae)


def _write_own(saved: SavedModel, folder: Path, stock_config: dict[str, Any] | None) -> ModelCard:
    """Write the weights and the encoders. With a `stock_config`, diffusers' class loads them."""
    weights = folder / (_DIFFUSERS_WEIGHTS if stock_config else WEIGHTS)
    write_weights(saved.tensors(), weights)
    card = replace(saved.card, checkpoint=str(weights), lora=None, base=None)
    if stock_config:
        files.write_json(folder / "config.json", stock_config)
    if card.codec and saved.codec:
        write_audio_model(saved.codec, folder / "codec")
        card = replace(card, codec=replace(card.codec, copy=str(folder / "codec")))
    return with_encoders_in(card, folder)


def _write_pipeline(
    saved: SavedModel,
    family: DiffusersFamily,
    sampling: StockSampling,
    model: Denoiser,
    folder: Path,
    apart: bool,
) -> ModelCard:
    card, diffusers = saved.card, need("diffusers")
    part, index = folder / family.part, dict[str, Any]()
    if card.encoders:
        copy_encoders(
            folder_of(card.encoders), folder, leave=(part.name, *PARTS.values(), "scheduler")
        )
        index = reading.read_json(folder / model_folders.INDEX)
        absent = [name for name in model_folders.OPTIONAL_PARTS if not (folder / name).is_dir()]
        index |= {name: [None, None] for name in absent if name in index}
        card = replace(card, encoders=replace(card.encoders, copy=str(folder)))
    elif family.encoder_parts:
        raise UserError(f"{saved.reference} names no encoders, which its pipeline needs.")

    if (scheduler := sampling.scheduler) is None:
        scheduler = family.stock_scheduler(card.model_config, sampling)
    scheduler.save_pretrained(folder / "scheduler")
    experts = family.experts(card.model_config).items()
    networks = {f"{e}.": (folder / PARTS[e], config) for e, config in experts}
    networks = networks or {"": (part, card.model_config)}
    index = family.stock_index(model, sampling, index) | {
        "_diffusers_version": diffusers.__version__,
        "scheduler": ["diffusers", type(scheduler).__name__],
        **{home.name: ["diffusers", family.denoiser_class] for home, _ in networks.values()},
    }
    files.write_json(
        folder / model_folders.INDEX, {k: v for k, v in index.items() if k != "_name_or_path"}
    )
    adapter = whole_adapter(saved) if apart else None
    for prefix, (home, config) in networks.items():
        tensors = (adapter.base if adapter else saved).tensors()
        write_weights(under(prefix, tensors), home / _DIFFUSERS_WEIGHTS)
        files.write_json(home / "config.json", family.stock_config(config, model.shape))

    checkpoint = folder / model_folders.INDEX if experts else part / _DIFFUSERS_WEIGHTS
    whole = replace(card, checkpoint=str(checkpoint), lora=None, base=None)
    if not adapter:
        return whole
    replace(adapter.base.card, checkpoint=whole.checkpoint, encoders=card.encoders).save(
        part / CARD
    )
    warn_if_base_is_trained(adapter, "The export holds those weights.")
    card = write_adapter(card, adapter, family, folder)
    return replace(card, base=replace(adapter.link, copy=str(part)))
