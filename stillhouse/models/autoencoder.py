"""A pipeline's VAE, between pixels in [-1, 1] and normalised latents."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.rng import send

logger = logging.getLogger(__name__)

_PIXELS_PER_PASS = 1 << 20


def factor_of(config: Mapping[str, Any]) -> int:
    """The number of pixels to a latent, along each side, from the config of an image VAE."""
    keys = ("block_out_channels", "decoder_block_out_channels", "up_block_out_channels")
    return int(2 ** (len(next(filter(None, map(config.get, keys)), [0])) - 1))


@contextmanager
def frozen_pass(device: torch.device) -> Iterator[None]:
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


@dataclass
class Autoencoder:
    """diffusers' `AutoencoderKL` or TAESD, for images. A family with another VAE subclasses it.

    Its sizes come from its config, and the network loads on first use.
    """

    takes_video: ClassVar[bool] = False
    classes: ClassVar[tuple[str, ...]] = (
        "AutoencoderKL",
        "AsymmetricAutoencoderKL",
        "AutoencoderTiny",
    )

    config: dict[str, Any]
    load: Callable[[], Any]
    name: str
    device: torch.device

    @cached_property
    def network(self) -> Any:
        return self.load().float()

    @property
    def channels(self) -> int:
        """The number of latent channels."""
        return int(self.config.get("latent_channels", 4))

    @property
    def pixel_channels(self) -> int:
        return int(self.config.get("in_channels", 3))

    @property
    def factor(self) -> int:
        """The number of pixels to a latent, along each side."""
        return factor_of(self.config)

    @property
    def time_factor(self) -> int:
        """The number of frames to a latent frame, after the first."""
        return 1

    @property
    def shift(self) -> float:
        """What is taken from its raw latents before they are scaled."""
        return float(self.config.get("shift_factor") or 0)

    def mean_and_deviation(self) -> tuple[list[float], list[float]]:
        """The statistics of its raw latents: one value, or one for each channel."""
        return [self.shift], [1 / self.network.config.scaling_factor]

    def latent_shape(self, pixels: Sequence[int]) -> tuple[int, ...]:
        (channels, *frames, height, width), video = pixels, self.takes_video
        uneven = height % self.factor or width % self.factor
        uneven = uneven or any((count - 1) % self.time_factor for count in frames)
        if channels != self.pixel_channels or uneven or len(frames) != video:
            what = f"videos of {self.time_factor}n + 1 frames" if video else "images"
            kind = "videos" if video else "images"
            raise UserError(
                f"The VAE of {self.name} does not fit the data: it takes colour {what} whose sides "
                f"are multiples of {self.factor}, not {list(pixels)}.\nUse dset={kind} on a folder "
                f"from `stillhouse prepare {kind}`, or dset=dummy."
            )
        frames = [(count - 1) // self.time_factor + 1 for count in frames]
        return self.channels, *frames, height // self.factor, width // self.factor

    def statistics(self, ndim: int) -> tuple[Tensor, Tensor]:
        """The mean and deviation of its raw latents, to broadcast over a sample of `ndim` axes."""
        mean, deviation = (
            torch.tensor(values).view(-1, *[1] * (ndim - 1)) for values in self.mean_and_deviation()
        )
        return mean, deviation

    def encode(self, pixels: Tensor) -> Tensor:
        """Encode pixels as the normalised mean of their posterior."""
        mean, deviation = (send(t, self.device) for t in self.statistics(pixels.ndim - 1))
        return (self.in_passes(self._raw_latents, pixels, 1) - mean) / deviation

    def _raw_latents(self, pixels: Tensor) -> Tensor:
        output = self.network.encode(pixels)  # TAESD has no posterior
        latents: Tensor = output.latents if "latents" in output else output.latent_dist.mode()
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        raw = self.unnormalised(latents)
        return self.in_passes(lambda x: self.network.decode(x).sample, raw, self.factor)

    def decode_chunks(self, chunks: Iterator[Tensor]) -> Iterator[Tensor]:
        """Decode successive parts of some videos."""
        raise NotImplementedError

    def unnormalised(self, latents: Tensor) -> Tensor:
        mean, deviation = (t.to(self.device) for t in self.statistics(latents.ndim - 1))
        return latents.to(self.device).float() * deviation + mean

    def in_passes(self, function: Callable[[Tensor], Tensor], x: Tensor, factor: int) -> Tensor:
        """Apply `function` to a few samples at a time. `factor` scales their sides to pixels."""
        batches = x.split(max(_PIXELS_PER_PASS // (x[0, 0].numel() * factor**2), 1))
        with frozen_pass(self.device):
            return torch.cat([function(send(batch, self.device)) for batch in batches])


class UnshiftedAutoencoder(Autoencoder):
    """The VAE of a pipeline that scales its latents, and never shifts them."""

    @cached_property
    def shift(self) -> float:
        if shift := super().shift:
            logger.warning(
                "The VAE of %s has shift_factor=%g. Its pipeline does not apply that, so it is not "
                "applied here either.",
                *(self.name, shift),
            )
        return 0.0
