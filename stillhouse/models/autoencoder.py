"""A pipeline's VAE, between pixels in [-1, 1] and normalised latents."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.rng import send

WAN = "AutoencoderKLWan"
_PIXELS_PER_PASS = 1 << 20


@contextmanager
def frozen_pass(device: torch.device) -> Iterator[None]:
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


@dataclass
class Autoencoder:
    """Its sizes come from its config. The network loads on first use."""

    kind: str  # diffusers' class
    config: dict[str, Any]
    load: Callable[[], Any]
    name: str
    device: torch.device

    @property
    def _is_3d(self) -> bool:
        """Qwen-Image's is Wan's network, on videos of one frame."""
        return "temperal_downsample" in self.config

    @property
    def factor(self) -> int:
        """Pixels to a latent, along each side."""
        if self._is_3d:
            return int(2 ** len(self.config["temperal_downsample"]))
        return int(2 ** (len(self.config["block_out_channels"]) - 1))

    @property
    def time_factor(self) -> int:
        """Frames to a latent frame, after the first."""
        return int(2 ** sum(self.config["temperal_downsample"])) if self.kind == WAN else 1

    def latent_shape(self, pixels: Sequence[int]) -> tuple[int, ...]:
        (channels, *frames, height, width), video = pixels, self.kind == WAN
        uneven = height % self.factor or width % self.factor
        uneven = uneven or any((count - 1) % self.time_factor for count in frames)
        if channels != self.config.get("in_channels", 3) or uneven or len(frames) != video:
            what = f"videos of {self.time_factor}n + 1 frames" if video else "images"
            kind = "videos" if video else "images"
            raise UserError(
                f"The VAE of {self.name} does not fit the data: it takes colour {what} whose sides "
                f"are multiples of {self.factor}, not {list(pixels)}.\nUse dset={kind} on a folder "
                f"from `stillhouse prepare {kind}`, or dset=dummy."
            )
        channels = self.config.get("z_dim") or self.config.get("latent_channels", 4)
        frames = [(count - 1) // self.time_factor + 1 for count in frames]
        return channels, *frames, height // self.factor, width // self.factor

    def statistics(self, ndim: int) -> tuple[Tensor, Tensor]:
        """The mean and deviation of its own latents, to broadcast over a sample of `ndim` axes."""
        if self._is_3d:
            values = self.config["latents_mean"], self.config["latents_std"]
        else:
            values = 0.0, 1 / self._network.config.scaling_factor
        mean, deviation = (torch.tensor(v).view(-1, *[1] * (ndim - 1)) for v in values)
        return mean, deviation

    def encode(self, pixels: Tensor) -> Tensor:
        """The mean of the posterior."""
        mean, deviation = (send(t, self.device) for t in self.statistics(pixels.ndim - 1))
        latents = self._in_passes(lambda x: self._network.encode(x).latent_dist.mode(), pixels, 1)
        return (latents - mean) / deviation

    def decode(self, latents: Tensor) -> Tensor:
        raw = self._unnormalised(latents)
        return self._in_passes(lambda x: self._network.decode(x).sample, raw, self.factor)

    def decode_chunks(self, chunks: Iterator[Tensor]) -> Iterator[Tensor]:
        """Successive parts of some videos. The decoder is causal, and remembers two frames."""
        vae, first = self._network, True
        memory = [None] * sum(isinstance(layer, torch.nn.Conv3d) for layer in vae.decoder.modules())
        for chunk in chunks:
            frames = []
            with frozen_pass(self.device):
                for frame in vae.post_quant_conv(self._unnormalised(chunk)).split(1, dim=2):
                    frames.append(vae.decoder(frame, memory, [0], first_chunk=first))
                    first = False
            yield torch.cat(frames, dim=2)

    def _unnormalised(self, latents: Tensor) -> Tensor:
        mean, deviation = (t.to(self.device) for t in self.statistics(latents.ndim - 1))
        return latents.to(self.device).float() * deviation + mean

    def _in_passes(self, function: Callable[[Tensor], Tensor], x: Tensor, factor: int) -> Tensor:
        stills = self._is_3d and x.ndim == 4
        batches = x.split(max(_PIXELS_PER_PASS // (x[0, 0].numel() * factor**2), 1))
        with frozen_pass(self.device):
            parts = [function(send(b[:, :, None] if stills else b, self.device)) for b in batches]
        return torch.cat(parts)[:, :, 0] if stills else torch.cat(parts)

    @cached_property
    def _network(self) -> Any:
        return self.load().float()
