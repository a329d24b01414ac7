"""MusicGen's transformer (Copet et al., 2023, arXiv:2306.05284).

It has the parameters of transformers' model, under their names, and a forward pass of its own, in
which the padding of a text moves no position and the cache is allocated once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...base.condition import Condition
from ...base.rng import seed_from
from ...base.schema import Count
from ..attention import attention
from ..audio.chroma import CLASSES
from ..base import Network

_FEW_ROWS = 8


@dataclass(frozen=True)
class LMConfig:
    sample_rate: Count  # these three are the codec's
    channels: Count
    cardinality: Count
    codebooks: Count  # its first so many
    width: Count
    depth: Count
    heads: Count
    ffn: Count
    text_encoder: str  # for people to read; the card's link finds it
    text_width: Count
    melody_frames: Count | None  # None: it takes no melody
    # Stereo from a mono codec: `codebooks` counts both channels', which alternate.
    interleaved: bool = False
    always_projects: bool = False  # the text, even where it has the model's width

    @property
    def streams_per_delay(self) -> int:
        return 2 if self.interleaved else 1

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2 or self.width < 4:
            raise ValueError("model.width must be even, at least 4, and a multiple of model.heads.")
        if self.interleaved and (self.channels != 2 or self.codebooks % 2):
            raise ValueError("interleaved needs 2 channels, and an even number of codebooks.")


def dropped(cond: Condition, everything: Tensor, melody: Tensor) -> Condition:
    """Drop all the conditions of some rows, and the melody of others. Each mask is [B].

    A condition has `text` and `text_mask`, and perhaps `melody`, pitch classes [B, melody_frames].
    Zeros mean "none" in all of them, as the released models have it.
    """
    cond = cond.where(~everything, cond.map(torch.zeros_like))
    return cond.replace(melody=cond["melody"] * ~melody[:, None]) if "melody" in cond else cond


class Cache:
    """A KV cache for a sequence of `steps` positions: any number at first, then one at a time."""

    def __init__(self, steps: int) -> None:
        self.steps, self.done = steps, 0
        self.prefix = 0  # the places that the conditions take before them,
        self.real: Tensor | None = None  # and which of those are not padding
        self.text: Tensor | None = None
        self.held: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def extended(self, owner: nn.Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        if not self.done:
            room = (0, 0, 0, self.prefix + self.steps - k.shape[2])
            self.held[owner] = F.pad(k, room), F.pad(v, room)
            return k, v
        (keys, values), end = self.held[owner], self.prefix + self.done + 1
        keys[:, :, end - 1 : end], values[:, :, end - 1 : end] = k, v
        return keys[:, :, :end], values[:, :, :end]


class Projection(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Project `x`. For sampling's few rows, a CPU computes the transpose twice as fast."""
        if x.is_cpu and x.shape[1] == 1 and len(x) <= _FEW_ROWS:
            return torch.mm(self.weight, x[:, 0].T).T.contiguous()[:, None]
        return F.linear(x, self.weight)


class Attention(nn.Module):
    def __init__(self, c: LMConfig) -> None:
        super().__init__()
        self.heads = c.heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Projection(c.width, c.width) for _ in range(4)
        )

    def _split(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)

    def forward(
        self, x: Tensor, mask: Tensor | None, cache: Cache | None, text: Tensor | None = None
    ) -> Tensor:
        """Attend from `x` to `text`, or else causally to `x` itself."""
        if cache and cache.done and text is not None:
            k, v = cache.held[self]
        else:
            source = x if text is None else text
            k, v = self._split(self.k_proj(source)), self._split(self.v_proj(source))
            if cache and text is None:
                k, v = cache.extended(self, k, v)
            elif cache:
                cache.held[self] = k, v
        q, causal = self._split(self.q_proj(x)), mask is None and x.shape[1] > 1
        q, k, v = (t.transpose(1, 2) for t in (q, k, v))  # the cache keeps each head together
        out: Tensor = self.out_proj(attention(q, k, v, mask, causal=causal).flatten(2))
        return out


class Block(nn.Module):
    def __init__(self, c: LMConfig) -> None:
        super().__init__()
        self.self_attn_layer_norm, self.self_attn = nn.LayerNorm(c.width), Attention(c)
        if not c.melody_frames:
            self.encoder_attn_layer_norm, self.encoder_attn = nn.LayerNorm(c.width), Attention(c)
        self.final_layer_norm = nn.LayerNorm(c.width)
        self.fc1 = Projection(c.width, c.ffn)
        self.fc2 = Projection(c.ffn, c.width)

    def forward(self, x: Tensor, text: Tensor | None, mask: Tensor, cache: Cache | None) -> Tensor:
        """Apply the block. The mask is over `text`, or with none over the sequence itself."""
        x = x + self.self_attn(self.self_attn_layer_norm(x), mask if text is None else None, cache)
        if text is not None:
            x = x + self.encoder_attn(self.encoder_attn_layer_norm(x), mask, cache, text)
        out: Tensor = x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))
        return out


def _sinusoids(positions: Tensor, width: int) -> Tensor:
    steps = torch.arange(width // 2, device=positions.device)
    angles = positions[..., None] * (steps * (-math.log(10_000) / (width // 2 - 1))).exp()
    return torch.cat([angles.cos(), angles.sin()], dim=-1)


class AudioLM(Network):
    """MusicGen's language model of codec tokens.

    It cross-attends to the text. In a melody model, the text instead stands after the melody,
    before the tokens.
    """

    Settings = LMConfig
    lora_targets = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")

    def __init__(self, c: LMConfig) -> None:
        super().__init__()
        self.config, self.special, books = c, c.cardinality, range(c.codebooks)

        def projection(width: int) -> nn.Module:
            needed = width != c.width or c.always_projects
            return nn.Linear(width, c.width) if needed else nn.Identity()

        self.enc_to_dec_proj = projection(c.text_width)
        if c.melody_frames:
            self.audio_enc_to_dec_proj = projection(CLASSES)
        trunk = {
            "embed_tokens": nn.ModuleList(nn.Embedding(c.cardinality + 1, c.width) for _ in books),
            "layers": nn.ModuleList(Block(c) for _ in range(c.depth)),
            "layer_norm": nn.LayerNorm(c.width),
        }
        heads = nn.ModuleList(Projection(c.width, c.cardinality) for _ in books)
        self.decoder: Any = nn.ModuleDict(
            {"model": nn.ModuleDict({"decoder": nn.ModuleDict(trunk)}), "lm_heads": heads}
        )

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.decoder.model.decoder.layers)

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        for name, like in self.named_parameters():
            value = torch.full(like.shape, float(name.endswith("norm.weight")))
            if like.ndim > 1:
                layer = name.partition(".layers.")[2].partition(".")[0]
                std = (like.shape[1] * (2 * (int(layer) + 1) if layer else 1)) ** -0.5
                generator = torch.Generator().manual_seed(seed_from(seed, name))
                nn.init.trunc_normal_(value, 0, std, -3 * std, 3 * std, generator)
            yield name, value

    def forward(self, tokens: Tensor, cond: Condition, cache: Cache | None = None) -> Tensor:
        """Map tokens [B, K, S] to float32 logits [B, K, S, cardinality].

        With a cache, only the last position's logits are returned.
        """
        trunk, steps = self.decoder.model.decoder, tokens.shape[2]
        rows = zip(trunk.embed_tokens, tokens.unbind(1), strict=True)
        x = torch.stack([table(own) for table, own in rows]).sum(dim=0)
        done = cache.done if cache else 0
        if cache and cache.text is not None and cache.real is not None:
            text, real = cache.text, cache.real
        else:
            text, real = self._embedded(cond)
        positions, mask = done + torch.arange(steps, device=x.device), real[:, None, None]
        if prefix := real.shape[1] if self.config.melody_frames else 0:
            seen = F.pad(real, (0, done + steps), value=True)
            x = x if done else torch.cat([text, x], dim=1)
            positions, mask = seen.cumsum(dim=1)[:, -x.shape[1] :] - 1, seen[:, None, None]
            mask = mask if done else mask.expand(-1, -1, x.shape[1], -1).tril()
        if cache:
            cache.text, cache.real, cache.prefix = text, real, prefix
        x = x + _sinusoids(positions, self.config.width).to(x.dtype)
        for block in trunk.layers:
            x = block(x, None if prefix else text, mask, cache)
        if cache:
            cache.done += steps
        x = trunk.layer_norm(x[:, -1 if cache else prefix :])
        return torch.stack([head(x) for head in self.decoder.lm_heads], dim=1).float()

    def _embedded(self, cond: Condition) -> tuple[Tensor, Tensor]:
        """Embed the conditions as [B, L, width], with their mask. No text is one zero token."""
        real, dtype = cond["text_mask"], self.decoder.model.decoder.layer_norm.weight.dtype
        text = self.enc_to_dec_proj(cond["text"].to(dtype)) * real[..., None]
        real = F.pad(real[:, 1:], (1, 0), value=True)
        if "melody" not in cond:
            return text, real
        classes = cond["melody"][..., None] == torch.arange(CLASSES, device=text.device)
        melody = self.audio_enc_to_dec_proj(classes.to(dtype))
        return torch.cat([melody, text], dim=1), F.pad(real, (melody.shape[1], 0), value=True)
