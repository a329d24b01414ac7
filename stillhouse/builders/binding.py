"""How a run's data meets its models: the shape of a fresh one, and whether a saved one fits."""

import json
import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
import torch.nn.functional as F

from ..base.condition import Condition
from ..base.errors import UserError
from ..base.first_frame import FirstFrame
from ..base.links import Link
from ..base.schema import plain
from ..cards.saved import SavedModel
from ..config.denoiser_schema import DenoiserRun
from ..data.batch import Dataset
from ..data.buckets import Shape
from ..data.skips import some_of
from ..engine.world import World
from ..metrics.features import FeatureScorer
from ..modalities.evaluator import Scorer
from ..modalities.kinds import modality_of_shape
from ..modalities.modality import DenoisedModality
from ..models import empty_model
from ..models.autoencoder import Autoencoder
from ..models.base import Denoiser, Takes
from ..models.encoders import Encoders, link_to
from ..models.family import FAMILIES, DataSpec
from ..pipelines.latent_space import LatentSpace
from .networks import ModelSource
from .sizes import usual_shape, wished_shape

logger = logging.getLogger(__name__)


@dataclass
class DataModelBinding:
    data: Dataset
    cfg: DenoiserRun
    lead: SavedModel | None  # the first model that the config names; every role must be like it
    device: torch.device
    splits: Collection[Dataset] = ()  # whose shapes the models must take too

    Space: ClassVar[type[LatentSpace]] = LatentSpace

    @property
    def vae(self) -> Autoencoder | None:
        """The autoencoder of the samples, if the encoders are a text encoder alone."""
        return None

    @property
    def codec(self) -> SavedModel | None:
        """The saved model behind `vae`, which the run's card links to."""
        return None

    def codec_link(self) -> Link | None:
        return None

    def pixel_scorer(self) -> Scorer:
        """The scorer of `score.features=pixels`."""
        if self.space.buckets:
            size = self.space.shape[1:]
            return FeatureScorer(lambda x: F.interpolate(x, size, mode="area").flatten(1))
        scorer: Scorer = (self.cfg.data_kind.pixel_scorer or self.modality.pixel_scorer)()
        return scorer

    def for_training(self, data: Dataset, world: World) -> Dataset:
        """The form in which updates read the training data."""
        return data

    @cached_property
    def model(self) -> Denoiser:
        """A network like every role's, on the meta device."""
        if self.lead:
            return self.lead.empty()
        model = empty_model(self.fresh.family, self.fresh.config)
        if (tuple(model.shape), model.takes) != (self.space.shape, self.space.takes):
            raise UserError(
                f"A fresh {self.fresh.family} model makes {list(model.shape)} from {model.takes}, "
                f"but this data needs {list(self.space.shape)} from {self.space.takes}."
            )
        if problem := self._refused_buckets(model):
            raise UserError(f"A fresh {self.fresh.family} model does not fit the data: {problem}.")
        return model

    @cached_property
    def modality(self) -> DenoisedModality:
        if self.data.has_samples:
            return modality_of_shape(self.data.shape)
        if not self.lead:
            raise UserError("This data has only prompts. Distil a trained model: set teacher.")
        modality, kind = modality_of_shape(self.model.shape), self.cfg.datasource.kind
        if kind != modality.name and kind in ("images", "videos"):
            raise UserError(
                f"This data has only prompts, for {kind}, and {self.lead.reference} makes "
                f"{modality.name}. Change dset, or the model."
            )
        return modality

    @cached_property
    def space(self) -> LatentSpace:
        takes: Takes = "classes" if self.data.classes else "nothing"
        if self.modality.needs_text or self.data.text_width or self.data.captioned:
            takes = "text"
        link = self.data.encoders
        if self.lead:
            wanted, link = self.model.takes, self.lead.card.encoders or link
            if wanted == "nothing" != takes:
                logger.warning("%s is unconditional: the labels go unused.", self.lead.reference)
            elif takes == "nothing" != wanted:
                logger.warning("The data has no labels, so every caption is empty.")
            takes = wanted
        elif takes == "text" and not self.data.text_width:
            link = link_to(self.cfg.model.text_encoder)
        dtype = torch.bfloat16 if self.cfg.text_encoder_dtype else None
        if dtype and not (link and takes == "text"):
            logger.warning("text_encoder_dtype has no effect: this run has no text encoder.")
        encoders, fix = None, self.cfg.fix_prompts
        if link:
            encoders = Encoders(link, self.device, True, dtype, fix_prompts=fix, vae=self.vae)
        (shape, buckets), first = self._shapes(encoders), self._first_frame()
        bounded = self.modality.bounded
        space = self.Space(shape, takes, encoders, self.device, bounded, buckets, first)
        if first and first.as_channels and self.data.latent and encoders and encoders.has_vae:
            stored = self.data.read([0]).cond
            if not isinstance(stored, Condition) or space.lacks_first_frames(stored):
                logger.warning(
                    "This data was not encoded for this image-to-video model, so its first frames "
                    "are decoded from its latents at every update. Preparing it with that model "
                    "as --encode is quicker, and takes them from the clips themselves."
                )
        return space

    def _first_frame(self) -> FirstFrame | None:
        """How the run's models take each clip's first frame. None: they train without."""
        wanted, has_clips = self.cfg.first_frame, self.data.has_samples
        if not self.lead:
            return FirstFrame(as_channels=True) if wanted else None
        way, name = self.model.first_frame, self.lead.reference
        if wanted and not way:
            raise UserError(f"first_frame=true, but {name} takes no picture. Leave it out.")
        needed = bool(way and way.as_channels)
        if needed and wanted is False:
            raise UserError(f"first_frame=false, but {name} needs a picture. Leave it out.")
        if (needed or wanted) and not has_clips:
            raise UserError(
                f"{name} starts from each clip's first frame, and this data has only prompts. "
                "Give it videos."
            )
        if wanted and not needed and all(shape[1] == 1 for shape in self.data.shapes):
            raise UserError(
                f"first_frame=true leaves {name} nothing to learn from clips of one frame. Leave "
                "it out, to train on them from their text."
            )
        return way if has_clips and wanted is not False else None

    def _shapes(self, encoders: Encoders | None) -> tuple[Shape, tuple[Shape, ...]]:
        """The usual shape of a sample as a model sees it, and all shapes if there are several."""
        data = self.data
        if self.lead and not data.has_samples:
            return wished_shape(self.cfg, self.lead), ()

        def seen(shape: Shape) -> Shape:
            return encoders.latent_shape(shape) if encoders and not data.latent else tuple(shape)

        if len(data.shape) == 4 and data.latent and not encoders:
            logger.warning("No VAE is known for these latents, so samples show them as they are.")
        shapes = sorted({seen(s) for each in (data, *self.splits) for s in each.shapes})
        usual = usual_shape(self.cfg, data, seen, encoders.factor if encoders else 1)
        return usual, tuple(shapes) * (len(shapes) > 1)

    @property
    def fps(self) -> float | None:
        return self.data.fps or (self.lead.card.fps if self.lead else None)

    @cached_property
    def fresh(self) -> ModelSource:
        """The model that the config's `model` section describes, shaped for the data."""
        family, space, modality = FAMILIES[self.cfg.model.family], self.space, self.modality
        if family.sample_axes not in (None, len(space.shape)):
            remedy = f"model={modality.usual_model}" if modality.usual_model else "another model"
            raise UserError(
                f"A {family.name} model does not make {modality.name}, which this dset holds. Try "
                f"{remedy}, or another dset."
            )
        text_width = self.data.text_width
        if space.takes == "text" and space.encoders and not text_width:
            text_width = space.encoders.text_width
        classes = len(self.data.classes) if space.takes == "classes" else 0
        spec = DataSpec(space.shape, classes, text_width, space.buckets)
        config = family.configure(self.cfg.model, spec)
        if space.first_frame:
            time_factor = space.encoders.time_factor if space.encoders else 1
            config = family.with_first_frame(config, time_factor)
        try:  # as its card will give it back
            return ModelSource(family.name, json.loads(json.dumps(config)))
        except TypeError as error:
            raise UserError(f"The config of a {family.name} model is not plain: {error}.") from None

    def saved(self, key: str, saved: SavedModel) -> ModelSource:
        """The model that the config's `key` names, at the data's size, if it fits."""
        family, model, shape = saved.card.family, saved.empty(), self.space.shape
        if problem := self._misfit(saved, model):
            raise UserError(
                f"{key}={saved.reference} does not fit the data: {problem}.\nChoose the dset that "
                f"suits it (dset=dummy always does), or leave {key} out to train one on this data."
            )
        if tuple(model.shape) != shape and saved is self.lead:
            sizes = (list(each[1:]) for each in (model.shape, shape))
            logger.info("%s has the size %s, and runs at the data's %s.", saved.reference, *sizes)
        if model.sparsity is not None and key != "resume_from":
            logger.warning("%s=%s has sparse attention, and keeps it.", key, saved.reference)
        if model.causal and not self.cfg.stays_causal(key):
            logger.warning("%s=%s is causal, and sees all frames here.", key, saved.reference)
        # A causal solver asks for causality again.
        config = family.with_causality(family.resized(saved.card.model_config, shape), None)
        was_causal = plain(model.causal) if model.causal else {}
        return ModelSource(family.name, config, saved, was_causal=was_causal)

    def _refused_buckets(self, model: Denoiser) -> str | None:
        buckets, multiple = self.space.buckets, model.size_multiple
        if buckets and not multiple:
            return (
                f"it runs at {list(model.shape)} alone, and the data has {len(buckets)} shapes. "
                "Prepare it without --buckets"
            )
        if odd := [list(s) for s in buckets if multiple and any(n % multiple for n in s[-2:])]:
            remedy = "a --size that has larger steps"
            if self.space.encoders and self.space.encoders.has_vae:
                remedy = "--encode and this model"
            return (
                f"its sides are multiples of {multiple}, and the data has the buckets "
                f"{some_of(odd)}. Prepare it with {remedy}"
            )
        most = model.max_sides
        if large := [list(s) for s in buckets if most and (s[-2] > most[0] or s[-1] > most[1])]:
            return (
                f"it has positions for sides of up to {most}, and the data has the buckets "
                f"{some_of(large)}. Prepare it with a smaller --size"
            )
        return None

    def _misfit(self, saved: SavedModel, model: Denoiser) -> str | None:
        data, theirs, shape = self.data, saved.card.encoders, self.space.shape
        multiple = model.size_multiple
        alike = shape[0] == model.shape[0] and len(shape) == len(model.shape)
        resizes = multiple and alike and not any(n % multiple for n in shape[1:][-2:])
        if alike and (problem := self._refused_buckets(model)):
            return problem
        if tuple(model.shape) != shape and not resizes:
            sides = f" (or any multiples of {multiple})" if multiple else ""
            return f"it has the shape {list(model.shape)}{sides}, and the data {list(shape)}"
        if model.takes != self.space.takes:
            return (
                f"it takes {model.takes} as its condition, and the other roles {self.space.takes}"
            )
        if model.first_frame != self.model.first_frame:
            return "it differs from the other roles in whether or how it takes a first frame"
        if model.takes == "classes" and saved.card.classes != data.classes:
            return (
                f"it has the classes {list(saved.card.classes)}, and the data {list(data.classes)}"
            )
        if model.takes == "text" and data.text_width not in (0, model.text_width):
            return f"it takes texts {model.text_width} wide, and the data's are {data.text_width}"
        if model.other_conditions and isinstance(cond := data.read([0]).cond, Condition):
            for name in model.other_conditions.keys() - cond.tensors.keys():
                return f"it takes {name!r} beside a text, which the data's encoded texts lack"
        if model.takes == "text" and not data.text_width and not theirs:
            return "it takes embedded texts, and names no encoder for the data's labels"
        ours = data.encoders or (self.space.encoders and self.space.encoders.link)
        if not (theirs and ours) or theirs.same_as(ours):
            return None
        if saved.card.family.same_encoders(theirs, ours):
            return None
        return f"its encoders are those of {theirs.reference}, the data's of {ours.reference}"
