"""Converts between captioned clips and the inputs of a denoiser of sounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from ..base.condition import Condition
from ..cards.saved import SavedModel
from ..data.batch import Dataset, Rows
from ..models.sound_autoencoder import CodecAutoencoder, SoundAutoencoder, SoundFormat
from .audio import load_codec
from .latent_space import LatentSpace


@dataclass(frozen=True)
class SoundSpace(LatentSpace):
    @property
    def format(self) -> SoundFormat:
        assert self.encoders and isinstance(self.encoders.vae, SoundAutoencoder)
        return self.encoders.vae.format

    def conditions(self, examples: Dataset, rows: Rows) -> Condition:
        if isinstance(rows.cond, list):
            return self.described(rows.cond)
        return super().conditions(examples, rows)

    def described(self, captions: Sequence[str]) -> Condition:
        """Encode captions. One that is not a clip's is for a sound that fills the window."""
        assert self.encoders
        whole = 0.0, self.format.seconds(self.shape[-1])
        seconds = [getattr(caption, "seconds", whole) for caption in captions]
        return self.encoders.timed(self.encoders.embed(list(map(str, captions))), seconds)


def codec_of(saved: SavedModel, device: torch.device) -> CodecAutoencoder | None:
    """The codec of a saved denoiser, if it has one and not a pipeline's VAE."""
    if not (codec := saved.codec):
        return None
    load = partial(load_codec, codec, device)
    return CodecAutoencoder(saved.card.model_config, load, codec.reference, device)
