"""A model with a single-file checkpoint in place of its denoiser."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ..base import hub
from ..base.errors import UserError
from ..base.expert_files import Expert, by_expert
from ..base.extras import need
from ..data.skips import some_of
from ..models.diffusers_family import DiffusersFamily
from ..models.weights import read_loose_weights, under
from .card import Parent
from .saved import SavedModel

logger = logging.getLogger(__name__)

_DENOISER = "model.diffusion_model."  # its prefix in a file that may hold other models too
_SCALES = re.compile(r"(^|\.)(scaled_fp8|scale_weight|weight_scale|comfy_quant|absmax)$")


class _SingleFile(SavedModel):
    def stored(self) -> Iterator[tuple[str, Tensor]]:
        return iter(self._converted.items())

    @cached_property
    def _converted(self) -> dict[str, Tensor]:
        """The denoiser's tensors under diffusers' names, by its own converter for that class."""
        family, network, stored = self.card.family, self.empty(), read_loose_weights(self.weights)
        assert isinstance(family, DiffusersFamily)
        if any("lora" in name for name in stored):
            raise UserError(f"{self.weights} holds a LoRA. Give it as --lora, or lora=.")
        own = {name: t for name, t in stored.items() if name.startswith(_DENOISER)} or stored
        _refuse_quantised(self.weights, own)
        if others := sorted({name.partition(".")[0] for name in stored.keys() - own.keys()}):
            logger.warning(
                "Only the denoiser of %s is used, and not its %s.", self.weights, some_of(others)
            )
        plain = {family.tensor_name(k.removeprefix(_DENOISER)) or k: t for k, t in own.items()}
        formats = need("diffusers.loaders.single_file_model").SINGLE_FILE_LOADABLE_CLASSES
        known = formats.get(family.denoiser_class)
        names = network.state_dict().keys()
        if not known or plain.keys() <= names:
            return plain
        # Some original formats share most of their names with diffusers'.
        fitting = len(plain.keys() & names)
        try:
            converted = known["checkpoint_mapping_fn"](checkpoint=own, config=network.config)
        except (KeyError, IndexError, ValueError, RuntimeError) as error:
            if 2 * fitting > len(plain):
                return plain
            reason = "its sizes differ" if isinstance(error, RuntimeError) else f"it lacks {error}"
            raise UserError(
                f"{self.weights} is not a checkpoint of this {family.name} model: {reason}."
            ) from None
        if fitting > len(converted.keys() & names):
            return plain
        # A converter either removes from `own` what it has read, or passes it on uncopied.
        used = {tensor.data_ptr() for tensor in converted.values()}
        if dropped := [name for name, tensor in own.items() if tensor.data_ptr() not in used]:
            logger.warning(
                "This %s model has no place for %s of %s, which may be a checkpoint of another.",
                *(family.name, some_of(dropped), self.weights),
            )
        return dict(converted)


def _refuse_quantised(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Refuse weights that mean nothing without their scales, which a converter would drop."""
    for name, tensor in tensors.items():
        if _SCALES.search(name) or tensor.dtype in (torch.int8, torch.uint8):
            raise UserError(
                f"{path} is a quantised checkpoint, as its tensor {name} shows, and is not "
                "supported. Use one in bfloat16, float16 or plain fp8."
            )


@dataclass(frozen=True)
class _ExpertFiles(SavedModel):
    """A model of two experts, with a file in place of one or of each."""

    original: SavedModel = field(kw_only=True)

    def stored(self) -> Iterator[tuple[str, Tensor]]:
        for expert, config in self.card.family.experts(self.card.model_config).items():
            tensors = under(f"{expert}.", self.original.stored())
            if path := self._files.get(expert):
                card = replace(self.card, model_config=config, checkpoint=str(path))
                tensors = _SingleFile(self.reference, card, self.follow).stored()
            yield from ((f"{expert}.{name}", tensor) for name, tensor in tensors)

    @cached_property
    def _files(self) -> dict[Expert, Path]:
        return by_expert(self.weights)


def single_file_path(given: str | os.PathLike[str]) -> Path:
    if not (path := Path(given).expanduser().absolute()).is_file():
        raise UserError(f"The transformer must be a checkpoint's file, and {path} is not one.")
    return path


def with_transformer(saved: SavedModel, given: str | os.PathLike[str]) -> SavedModel:
    """The model with a file's weights. It keeps its architecture, its encoders and its sampler."""
    path, card = single_file_path(given), saved.card
    if not isinstance(card.family, DiffusersFamily):
        raise UserError(
            f"A {card.model_family} model takes no single-file checkpoint. For other weights, see "
            "stillhouse.create_model_card."
        )
    if card.lora:
        raise UserError(
            f"{path} would replace the adapters of {saved.reference} too. Name its base, and give "
            "what `stillhouse export --adapter-only` writes as the LoRA."
        )
    card = replace(
        card,
        name=path.stem,
        checkpoint=str(path),
        solver=None,
        step=0,
        ema=False,
        trained_unconditional=None,
        license=None,
        scores={},
    )
    if card.family.experts(card.model_config):
        return _ExpertFiles(saved.reference, card, saved.follow, original=saved)
    return _SingleFile(saved.reference, card, saved.follow)


def with_lineage(changed: SavedModel, original: SavedModel) -> SavedModel:
    """Record in the card of `with_transformer` where its parts come from. This reads both."""
    file = Parent(str(changed.weights), 0, hub.sha256(changed.weights))
    parents = {"transformer": file, "pipeline": original.pin()}
    return replace(changed, card=replace(changed.card, parents=parents))
