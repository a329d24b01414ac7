"""A model's LoRA in the file that diffusers' `load_lora_weights` reads."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from ..base import model_folders
from ..base.expert_files import LORA_FILES
from ..base.extras import need
from ..base.links import PRETRAINED
from ..cards.adapters import WholeAdapter
from ..cards.card import ModelCard
from ..models.diffusers_family import DiffusersFamily, StockSampling
from ..models.lora import for_diffusers
from ..models.weights import under
from .stock import loading_line

logger = logging.getLogger(__name__)


def write_adapter(
    card: ModelCard, adapter: WholeAdapter, family: DiffusersFamily, folder: Path
) -> ModelCard:
    """Write the adapter into a folder that has its `scheduler`, and return its card."""
    path = folder / (
        LORA_FILES["low"] if family.experts(card.model_config) else model_folders.LORA_FILE
    )
    for prefix, (file,) in model_folders.files_by_prefix(path).items():
        getattr(need("diffusers"), family.pipeline_class).save_lora_weights(
            folder,
            weight_name=file.name,
            **{
                f"{family.part}_lora_layers": for_diffusers(under(prefix, adapter.tensors.items())),
                f"{family.part}_lora_adapter_metadata": adapter.lora.peft_config().to_dict(),
            },
        )
        shutil.copymode(folder / "scheduler" / "scheduler_config.json", file)  # for the umask
    base = replace(adapter.link, copy=None)
    return replace(card, checkpoint=str(path), lora=adapter.lora, base=base)


def warn_if_base_is_trained(adapter: WholeAdapter, remedy: str) -> None:
    if adapter.base.card.solver:
        logger.warning(
            "This adapter fits only %s, whose weights were trained here. On any other, such as the "
            "release that they began from, it gives other samples. %s",
            *(adapter.link.reference, remedy),
        )


def loading_lines(adapter: WholeAdapter, scheduler: object, sampling: StockSampling) -> list[str]:
    """The source that loads the adapter's base as `pipe`, with the export's scheduler."""
    link, card = adapter.link, adapter.base.card
    if link.reference.startswith(PRETRAINED) or not card.solver:
        name = link.reference if link.reference.startswith(PRETRAINED) else card.name
        base = f"base = {name.removeprefix(PRETRAINED)!r}"
    else:
        base = f'base = "../base"  # written by `stillhouse export` from {link.reference!r}'
    revision = f", revision={link.revision!r}" if link.revision else ""
    kind = type(scheduler).__name__
    return [
        f"from diffusers import DiffusionPipeline, {kind}",
        base,
        loading_line(f"base{revision}", sampling),
        f'pipe.scheduler = {kind}.from_pretrained(folder, subfolder="scheduler")',
    ]
