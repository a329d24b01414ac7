"""How a run's data meets its models: the shape of a fresh one, and whether a saved one fits."""

import logging
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import torch

from ..base.errors import UserError
from ..base.links import Link
from ..data.batch import Examples, View
from ..data.prepared import PreparedImages
from ..models import ADAPTED
from ..models.base import Denoiser, Takes
from ..pipelines.encoders import Encoders, link_to
from ..pipelines.saved import SavedModel
from ..pipelines.space import Space
from .models import Origin
from .schema import ModelConfig

logger = logging.getLogger(__name__)


@dataclass
class Fit:
    data: Examples
    model: ModelConfig
    lead: SavedModel | None  # the first model that the config names; every role must be like it
    device: torch.device

    @cached_property
    def space(self) -> Space:
        takes: Takes = "classes" if self.data.classes else "nothing"
        if self.data.text_width or self.data.captioned:
            takes = "text"
        link = encoded_with(self.data)
        if self.lead:
            wanted, link = self.lead.empty().takes, self.lead.card.encoders or link
            if wanted == "nothing" != takes:
                logger.warning("%s is unconditional: the labels go unused.", self.lead.reference)
            elif takes == "nothing" != wanted:
                logger.warning("The data has no labels, so every caption is empty.")
            takes = wanted
        elif self.data.captioned:
            link = link_to(self.model.text_encoder)
        return Space(takes, Encoders(link, self.device) if link else None, self.device)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of a sample, as a model sees it."""
        if self.space.encoders and not self.data.latent:
            return self.space.encoders.latent_shape(self.data.shape)
        return tuple(self.data.shape)

    def fresh(self) -> Origin:
        (channels, *size), encoders = self.shape, self.space.encoders
        config: dict[str, Any] = {"channels": channels, "image_size": size, **asdict(self.model)}
        del config["text_encoder"]
        if config["patch"] is None:
            # A token must be well narrower than the model, to pass its noise.
            tiling = (p for p in range(math.gcd(*size), 0, -1) if math.gcd(*size) % p == 0)
            config["patch"] = next(
                (p for p in tiling if 2 * channels * p**2 <= self.model.width), 1
            )
        if self.space.takes == "classes":
            config["num_classes"] = len(self.data.classes)
        elif self.data.text_width:
            config["text_width"] = self.data.text_width
        elif self.space.takes == "text" and encoders:
            config["text_width"] = encoders.embed_one("").shape[1]
        return Origin(config.pop("family"), config)

    def saved(self, key: str, saved: SavedModel) -> Origin:
        """The model that the config's `key` names, at the data's size, if it fits."""
        card, model = saved.card, saved.empty()
        if problem := self._misfit(saved, model):
            raise UserError(
                f"{key}={saved.reference} does not fit the data: {problem}.\nChoose the dset that "
                f"suits it (dset=dummy always does), or leave {key} out to train one on this data."
            )
        if card.model_family not in ADAPTED:
            return Origin(card.model_family, card.model_config, saved)
        if model.shape != self.shape and saved is self.lead:
            sizes = (list(shape[1:]) for shape in (model.shape, self.shape))
            logger.info("%s has the size %s, and runs at the data's %s.", saved.reference, *sizes)
        return Origin(card.model_family, card.model_config | {"size": self.shape[1:]}, saved)

    def _misfit(self, saved: SavedModel, model: Denoiser) -> str | None:
        data, theirs = self.data, saved.card.encoders
        (channels, *size), multiple = self.shape, model.size_multiple
        resizes = multiple and channels == model.shape[0] and not any(n % multiple for n in size)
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
        ours = encoded_with(data) or (self.space.encoders and self.space.encoders.link)
        if theirs and ours and not theirs.same_as(ours):
            return f"its encoders are those of {theirs.reference}, the data's of {ours.reference}"
        return None


def encoded_with(data: Examples) -> Link | None:
    while isinstance(data, View):
        data = data.source
    return data.index.encoders if isinstance(data, PreparedImages) else None
