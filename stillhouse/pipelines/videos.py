"""Inference with a trained video model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..base.condition import Condition
from ..base.errors import UserError
from ..base.finite import checked
from ..sampling.causal import ChunkSampler
from .calls import Seeds
from .first_frames import encode_first_frames
from .given_pictures import Pictures, first_frame_from, listed
from .pipeline import Pipeline

DEFAULT_FPS = 16.0  # Wan's


class VideoPipeline(Pipeline):
    @property
    def fps(self) -> float:
        return self.card.fps or DEFAULT_FPS

    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str],
        seed: int | Seeds = 0,
        steps: int | None = None,
        guidance: float | None = None,
        *,
        height: int | None = None,
        width: int | None = None,
        frames: int | None = None,
        negative_prompt: str | None = None,
        image: Pictures | None = None,
        guidance_2: float | None = None,
    ) -> Tensor:
        """A video for each caption, as floats in [-1, 1], [B, C, T, H, W].

        None means the card's setting. With a dense model that is not causal, a seed gives the
        noise that it gives in diffusers' pipeline.

        `image` is the picture that all clips start from, or a list with one for each: a path, a
        PIL image, a tensor [C, H, W] in [-1, 1], or an array [H, W, C] of uint8 or in [0, 1].
        `guidance_2` is the scale of a low-noise expert, which otherwise follows `guidance`.
        """
        size = {"height": height, "width": width, "frames": frames}
        generator = self._generator(steps, guidance, negative_prompt, guidance_2, **size)
        pictures, cond = self._pictures(image, generator.shape), self._conditions(prompts)
        if len(pictures) not in (0, 1, len(cond)):
            raise UserError(
                f"There are {len(pictures)} images for {len(cond)} prompt(s). Give one image for "
                "all, or one for each."
            )
        if pictures and (way := self.model.first_frame):
            pixels, originals = zip(*pictures, strict=True)
            settings = torch.stack(pixels), generator.shape[1], originals
            given = Condition(**encode_first_frames(way, self._encoders, *settings))
            cond = cond.replace(**given.expand(len(cond)).tensors)
        return self._sample(generator, cond, seed).clamp(-1, 1)

    def batch_size(
        self,
        steps: int | None = None,
        guidance: float | None = None,
        negative_prompt: str | None = None,
        **options: Any,
    ) -> int:
        self._check_image(options.pop("image", None))
        return super().batch_size(steps, guidance, negative_prompt, **options)

    def _check_image(self, image: Pictures | None) -> None:
        way = self.model.first_frame
        if image is not None and not way:
            raise UserError("This model makes videos from text alone, and takes no image.")
        if image is None and way and way.as_channels:
            raise UserError("This model starts from a picture. Give --image FILE, or image=.")

    def _pictures(
        self, image: Pictures | None, shape: tuple[int, ...]
    ) -> list[tuple[Tensor, Image.Image]]:
        """Read the pictures for clips whose latents have `shape`."""
        self._check_image(image)
        if image is None:
            return []
        if not (given := listed(image)):
            raise UserError("The list of images is empty. Give one for all prompts, or one each.")
        channels = 3 if self._encoders and self._encoders.has_vae else shape[0]
        size = channels, shape[2] * self.factor, shape[3] * self.factor
        return [first_frame_from(each, size) for each in given]

    def stream(
        self,
        prompts: str | Sequence[str],
        seed: int = 0,
        frames: int | None = None,
        *,
        steps: int | None = None,
        height: int | None = None,
        width: int | None = None,
    ) -> Iterator[Tensor]:
        """Yield what `generate` gives, in parts [B, C, t, H, W], each as soon as it is made."""
        generator = self._generator(steps, None, None, height=height, width=width, frames=frames)
        if not isinstance(sampler := generator.sampler, ChunkSampler):
            raise UserError(
                "Only a causal model streams, from flow.forcing, solver=ode_init or "
                "solver=self_forcing. This one makes all its frames at once: use generate."
            )
        cond = self._conditions(prompts)
        rng = self._rng(seed, range(len(cond)), len(cond))
        made = sampler.chunks(self.model, generator.shape, cond, rng, generator.negative)
        chunks = map(checked, made)

        @torch.no_grad()
        def pixels() -> Iterator[Tensor]:
            for part in self._encoders.decode_chunks(chunks) if self._encoders else chunks:
                yield checked(part).clamp(-1, 1)

        return pixels()
