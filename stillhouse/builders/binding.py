"""How a run's data meets its models: the shape of a fresh one, and whether a saved one fits."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..base.errors import UserError
from ..cards.saved import SavedModel
from ..config.denoiser_schema import DenoiserRun
from ..data.batch import Dataset
from ..models import ADAPTED, empty_model
from ..models.base import Denoiser, Takes
from ..models.encoders import Encoders, link_to
from ..pipelines.latent_space import LatentSpace
from .architectures import fresh_config
from .networks import ModelSource
from .videos import check_size, wished_shape

logger = logging.getLogger(__name__)


@dataclass
class DataModelBinding:
    data: Dataset
    cfg: DenoiserRun
    lead: SavedModel | None  # the first model that the config names; every role must be like it
    device: torch.device

    @property
    def is_video(self) -> bool:
        return len(self.data.shape) == 4 or not self.data.has_samples

    @cached_property
    def space(self) -> LatentSpace:
        takes: Takes = "classes" if self.data.classes else "nothing"
        if self.data.text_width or self.data.captioned or self.is_video:
            takes = "text"
        link = self.data.encoders
        if self.lead:
            wanted, link = self.lead.empty().takes, self.lead.card.encoders or link
            if wanted == "nothing" != takes:
                logger.warning("%s is unconditional: the labels go unused.", self.lead.reference)
            elif takes == "nothing" != wanted:
                logger.warning("The data has no labels, so every caption is empty.")
            takes = wanted
        elif takes == "text" and not self.data.text_width:
            link = link_to(self.cfg.model.text_encoder)
        return LatentSpace(takes, Encoders(link, self.device) if link else None, self.device)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of a sample, as a model sees it."""
        shape, encoders = tuple(self.data.shape), self.space.encoders
        if not self.data.has_samples:
            if not (self.lead and self.lead.empty().makes_video):
                raise UserError("This data has only prompts. Distil a video model: set teacher.")
            return wished_shape(self.cfg, self.lead)
        if encoders and not self.data.latent:
            shape = encoders.latent_shape(shape)
        if self.is_video and self.data.latent and not encoders:
            logger.warning("No VAE is known for these latents, so samples show them as they are.")
        if self.is_video:
            check_size(self.cfg, shape, encoders.factor if encoders else 1)
        return shape

    @property
    def fps(self) -> float | None:
        return self.data.fps or (self.lead.card.fps if self.lead else None)

    def empty(self) -> Denoiser:
        """A model like every role's, at the data's size."""
        model = (
            self.lead.empty()
            if self.lead
            else empty_model(self.cfg.model.family, self.fresh().config)
        )
        model.shape = self.shape
        return model

    def fresh(self) -> ModelSource:
        encoders, takes, text_width = self.space.encoders, self.space.takes, self.data.text_width
        if takes == "text" and encoders and not text_width:
            text_width = encoders.embed_one("").shape[1]
        classes = len(self.data.classes) if takes == "classes" else 0
        return ModelSource(
            self.cfg.model.family, fresh_config(self.cfg.model, self.shape, classes, text_width)
        )

    def saved(self, key: str, saved: SavedModel) -> ModelSource:
        """The model that the config's `key` names, at the data's size, if it fits."""
        card, model = saved.card, saved.empty()
        if problem := self._misfit(saved, model):
            raise UserError(
                f"{key}={saved.reference} does not fit the data: {problem}.\nChoose the dset that "
                f"suits it (dset=dummy always does), or leave {key} out to train one on this data."
            )
        if card.model_family not in ADAPTED:
            return ModelSource(card.model_family, card.model_config, saved)
        if model.shape != self.shape and saved is self.lead:
            sizes = (list(shape[1:]) for shape in (model.shape, self.shape))
            logger.info("%s has the size %s, and runs at the data's %s.", saved.reference, *sizes)
        config: dict[str, Any] = card.model_config | {"size": self.shape[1:]}
        causal = config.pop("causal", None) or {}  # a causal solver asks for it again
        if config.get("sparsity") is not None:
            logger.warning("%s=%s has sparse attention, and keeps it.", key, saved.reference)
        if causal and (key in ("teacher", "critic") or not self.cfg.CAUSAL):
            logger.warning("%s=%s is causal, and sees all frames here.", key, saved.reference)
        return ModelSource(card.model_family, config, saved, was_causal=causal)

    def _misfit(self, saved: SavedModel, model: Denoiser) -> str | None:
        data, theirs = self.data, saved.card.encoders
        (channels, *size), multiple = self.shape, model.size_multiple
        alike = channels == model.shape[0] and len(self.shape) == len(model.shape)
        resizes = multiple and alike and not any(n % multiple for n in size[-2:])
        if model.shape != self.shape and not resizes:
            sides = f" (or any multiples of {multiple})" if multiple else ""
            return f"it has the shape {list(model.shape)}{sides}, and the data {list(self.shape)}"
        if model.takes != self.space.takes:
            return (
                f"it takes {model.takes} as its condition, and the other roles {self.space.takes}"
            )
        if model.takes == "classes" and saved.card.classes != data.classes:
            return (
                f"it has the classes {list(saved.card.classes)}, and the data {list(data.classes)}"
            )
        if model.takes == "text" and data.text_width not in (0, model.text_width):
            return f"it takes texts {model.text_width} wide, and the data's are {data.text_width}"
        if model.takes == "text" and not data.text_width and not theirs:
            return "it takes embedded texts, and names no encoder for the data's labels"
        ours = data.encoders or (self.space.encoders and self.space.encoders.link)
        if theirs and ours and not theirs.same_as(ours):
            return f"its encoders are those of {theirs.reference}, the data's of {ours.reference}"
        return None
