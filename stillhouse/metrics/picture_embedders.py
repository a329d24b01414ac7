"""Pretrained models that embed square pictures of any sizes, each uint8 [3, S, S]."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from .features import IMAGENET_DEVIATION, IMAGENET_MEAN

_USUAL_SIDE = 224


class PictureEmbedder(Protocol):
    def __call__(self, pictures: Sequence[Tensor]) -> Tensor:
        """Embed the pictures as [B, D] on the CPU."""


class Backbone:
    """The pooled output of an image model of transformers: for DINOv2, its class token."""

    def __init__(self, model: Any, preprocessing: Mapping[str, Any]) -> None:
        self.model = model
        size = preprocessing.get("crop_size") or preprocessing.get("size") or _USUAL_SIDE
        self._side = min(filter(None, size.values())) if isinstance(size, dict) else size
        self._mean, self._deviation = (
            torch.tensor(preprocessing.get(key) or usual, device=model.device).view(-1, 1, 1)
            for key, usual in (("image_mean", IMAGENET_MEAN), ("image_std", IMAGENET_DEVIATION))
        )

    def __call__(self, pictures: Sequence[Tensor]) -> Tensor:
        floats = (picture[None].to(self.model.device) / 255 for picture in pictures)
        batch = [F.interpolate(x, self._side, mode="bicubic", antialias=True) for x in floats]
        normalised = (torch.cat(batch).clamp(0, 1) - self._mean) / self._deviation
        return self._features(normalised).flatten(1).cpu()

    def _features(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels)
        features: Tensor | None = output.get("pooler_output")
        return output.last_hidden_state[:, 0].clone() if features is None else features


class Clip(Backbone):
    def __init__(self, model: Any, preprocessing: Mapping[str, Any], tokenizer: Any) -> None:
        super().__init__(model, {"size": model.config.vision_config.image_size, **preprocessing})
        self.tokenizer = tokenizer

    def _features(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.model.get_image_features(pixel_values=pixels).pooler_output
        return features

    def score(self, pictures: Sequence[Tensor], captions: Sequence[str]) -> Tensor:
        """CLIP score (Hessel et al., 2021, arXiv:2104.08718) as 100 max(cosine, 0), [B]."""
        limit = self.model.config.text_config.max_position_embeddings
        tokens = self.tokenizer(
            list(captions), padding=True, truncation=True, max_length=limit, return_tensors="pt"
        )
        texts = self.model.get_text_features(**tokens.to(self.model.device)).pooler_output
        return 100 * F.cosine_similarity(self(pictures), texts.cpu()).clamp_min(0)


class Inception:
    """The 2,048 features of FID, from torch-fidelity's network, which resizes as TensorFlow did."""

    def __init__(self, network: torch.nn.Module) -> None:
        self.network = network

    def __call__(self, pictures: Sequence[Tensor]) -> Tensor:
        device = next(self.network.parameters()).device
        alike = (list(run) for _, run in itertools.groupby(pictures, key=lambda x: x.shape))
        return torch.cat([self.network(torch.stack(run).to(device))[0] for run in alike]).cpu()
