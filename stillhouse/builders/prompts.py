"""The prompts that training needs beside the data's: the empty one, and the negative one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import torch

from ..base.condition import Condition
from ..base.errors import UserError
from ..cards.card import ModelCard
from ..data.batch import Dataset
from ..models.base import Denoiser
from ..pipelines.latent_space import LatentSpace
from ..sampling.guidance import Negative, in_place_of_text


@dataclass
class Prompts:
    """Encodes a prompt only if it is needed, since that may load a text encoder."""

    train: Dataset
    space: LatentSpace
    negative_prompt: str | None  # None: guidance steers away from the empty one
    guides: bool = False  # some guidance of the run needs the negative prompt
    drops: bool = False  # training drops conditions
    _encoded: dict[str | None, Condition] = field(default_factory=dict)

    @classmethod
    def of(
        cls, given: str | None, train: Dataset, cards: Iterable[ModelCard], space: LatentSpace
    ) -> "Prompts":
        """Choose the negative prompt: the config's, the data's, or that of a guided model."""
        texts = (given, train.negative_prompt, *(card.negative_prompt for card in cards))
        negative = next((text for text in texts if text is not None), None) or None
        if negative and not (space.takes == "text" and space.encoders):
            raise UserError("negative_prompt is set, but this model has no way to read a prompt.")
        return cls(train, space, negative)

    @property
    def fixed(self) -> bool:
        """Whether the run's prompts pass through ftfy."""
        return bool(self.space.encoders and self.space.encoders.fixes_prompts)

    def null(self, model: Denoiser) -> Callable[[Condition], Condition]:
        """The function that turns a batch's conditions into "no condition" for `model`."""
        if model.takes == "text" and model.null_is_empty_prompt:
            return in_place_of_text(lambda: self._encode(None))
        return model.unconditional

    def negative(self, model: Denoiser) -> Negative:
        """The function that gives what the guidance of `model` steers away from."""
        if self.negative_prompt:
            return in_place_of_text(lambda: self._encode(self.negative_prompt))
        return self.null(model) if model.embedded_guidance is None else None

    def load(self, model: Denoiser) -> None:
        """Load the encoders and encode the prompts that updates will need, before the first."""
        if not (encoders := self.space.encoders):
            return
        train, reads = self.train, model.takes == "text"
        encoders.load(reads and not train.text_width, train.has_samples and not train.latent)
        wanted = [self.negative_prompt] * self.guides + [None] * self.drops
        for prompt in wanted if reads else ():
            if prompt or model.null_is_empty_prompt:
                self._encode(prompt)

    def _encode(self, prompt: str | None) -> Condition:
        if prompt not in self._encoded:
            cond, encoders = self.train.embedded(prompt), self.space.encoders
            if cond is None and encoders:
                cond = encoders.embed_negative(prompt)
                if self.train.text_width:
                    encoders.unload_text_encoder()
            if cond is None:
                cond = Condition.of_text(torch.zeros(1, 1, self.train.text_width))
            self._encoded[prompt] = cond.float().to(self.space.device)
        return self._encoded[prompt]
