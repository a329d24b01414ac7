"""Wan's causal VAE, for videos. Its first frame has a latent frame of its own."""

from collections.abc import Iterator

import torch
from einops import rearrange
from torch import Tensor

from ...base.finite import check_output
from ..autoencoder import Autoencoder, frozen_pass


class WanAutoencoder(Autoencoder):
    takes_video = True
    classes = ("AutoencoderKLWan", "AutoencoderKLQwenImage")

    @property
    def channels(self) -> int:
        return int(self.config.get("z_dim", 16))

    @property
    def factor(self) -> int:
        return int(2 ** len(self.config["temperal_downsample"])) * self._patch

    @property
    def _patch(self) -> int:
        """The side of the squares of pixels that Wan 2.2's VAE folds into channels."""
        return int(self.config.get("patch_size") or 1)

    @property
    def pixel_channels(self) -> int:
        return super().pixel_channels // self._patch**2

    @property
    def time_factor(self) -> int:
        return int(2 ** sum(self.config["temperal_downsample"])) if self.takes_video else 1

    def mean_and_deviation(self) -> tuple[list[float], list[float]]:
        return self.config["latents_mean"], self.config["latents_std"]

    def decode(self, latents: Tensor) -> Tensor:
        with self.network.decoder.register_forward_hook(check_output):  # diffusers clamps it
            return super().decode(latents)

    def decode_chunks(self, chunks: Iterator[Tensor]) -> Iterator[Tensor]:
        """Decode successive parts of some videos. The decoder remembers two frames."""
        vae, first = self.network, True
        memory = [None] * sum(isinstance(layer, torch.nn.Conv3d) for layer in vae.decoder.modules())
        for chunk in chunks:
            frames = []
            with frozen_pass(self.device):
                for frame in vae.post_quant_conv(self.unnormalised(chunk)).split(1, dim=2):
                    frames.append(vae.decoder(frame, memory, [0], first_chunk=first))
                    first = False
            pixels, p = torch.cat(frames, dim=2), self._patch
            yield rearrange(pixels, "b (c q p) f h w -> b c f (h p) (w q)", p=p, q=p)
