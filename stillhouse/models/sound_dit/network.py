"""A diffusion transformer (Peebles and Xie, 2023, arXiv:2212.09748) on a codec's latent frames.

A token is `patch` frames, and is embedded with its neighbours, which fix a tone's phase. The
caption's mean embedding and the clip's length join the noise level in adaLN. Each channel also
reaches the output directly, so that a narrow network can pass the noise of a wide latent.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...base.condition import Condition
from ...base.schema import Count, Positive
from ..base import Denoiser
from ..dit.network import Block
from ..layers import TIME_FEATURES, modulated_norm, pooled_text, time_features

_NEIGHBOURS = 5  # tokens that each token's embedding sees
_PLACE_UNIT = 100  # tokens; `time_features` then turns at most a radian from one to the next
_AT_ZERO = ("modulation.weight", "head.weight", "skip.weight")


@dataclass(frozen=True)
class SoundDiTConfig:
    channels: Count
    lengths: tuple[Count, ...]  # in frames, that it was trained on
    patch: Count
    width: Count
    depth: Count
    heads: Count
    text_width: Count
    latent_mean: tuple[float, ...] | None = None  # of the codec's raw latents, by channel
    latent_deviation: Positive | None = None

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(
                f"model.width={self.width} must be a multiple of model.heads={self.heads}"
            )
        if not self.lengths or len(self.latent_mean or ()) not in (0, self.channels):
            raise ValueError("It needs lengths, and a latent_mean for each channel.")


class SoundDiT(Denoiser):
    lora_targets = ("qkv", "out", "up", "down")
    time_embedding_name = "time"
    has_forward_mode = True
    size_multiple = 1

    def __init__(self, config: SoundDiTConfig) -> None:
        super().__init__()
        self.config, self.lengths = config, tuple(sorted(config.lengths))
        self.shape = (config.channels, self.lengths[-1])
        self.feature_width = width = config.width
        self.feature_count, self.text_width = config.depth, config.text_width
        values = config.channels * config.patch
        self.patches = nn.Linear(values, width)
        self.neighbours = nn.Conv1d(width, width, _NEIGHBOURS, padding="same")
        self.positions = nn.Linear(TIME_FEATURES, width)
        self.time = nn.Sequential(
            nn.Linear(TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.length = nn.Linear(TIME_FEATURES, width)
        self.text = nn.Linear(config.text_width, width)
        self.blocks = nn.ModuleList(Block(width, config.heads) for _ in range(config.depth))
        self.modulation = nn.Linear(width, 2 * width)
        self.head = nn.Linear(width, values)
        self.skip = nn.Linear(width, config.channels)

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.named_parameters():
            value = torch.zeros(parameter.shape)
            if value.ndim > 1 and not name.endswith(_AT_ZERO):
                nn.init.xavier_uniform_(value, generator=generator)
            yield name, value

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        p, dtype, frames = self.config.patch, self.head.weight.dtype, x.shape[-1]
        padded = F.pad(x.to(dtype), (0, -frames % p))
        tokens = self.patches(rearrange(padded, "b c (n p) -> b n (c p)", p=p))
        places = torch.arange(tokens.shape[1], device=x.device) / _PLACE_UNIT
        places = time_features(places).to(dtype)
        tokens = tokens + F.silu(self.neighbours(tokens.mT).mT) + self.positions(places)

        text = pooled_text(cond).to(dtype)
        c = self.time(time_features(sigma).to(dtype)) + self.text(text) + self.length(places[-1])
        c = F.silu(c)[:, None]
        for block in self.blocks:
            tokens = block(tokens, c)
            if features is not None:
                features.append(tokens)
        out = self.head(modulated_norm(tokens, *self.modulation(c).chunk(2, dim=-1)))
        out = rearrange(out, "b n (c p) -> b c (n p)", p=p)[..., :frames]
        velocity: Tensor = out.float() + self.skip(c).mT.float() * x
        return velocity
