"""Wan's transformer (arXiv:2503.20314), on videos [B, C, F, H, W]: dense, sparse or causal.

The parameters are those of diffusers' class. Sparse attention adds a gate to each block.
"""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import WanTransformer3DModel
from einops import rearrange
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask

from ...base.condition import Condition
from ...base.constants import constant
from ...base.first_frame import EMBEDS, LATENTS
from ...base.rng import send
from ...base.schema import Count, Decay
from ..adapted import arguments
from ..base import Denoiser, is_read
from ..causal import KV, Causality, KVCache, TextCache
from ..flex import span_mask, trains_by_flex
from ..layers import modulated_norm
from ..sequence import SequenceParallel
from .block import Block, Pattern, rope_parts, rope_table
from .first_frame import clean_first, first_frame_of, velocity_to, with_channels, with_first

logger = logging.getLogger(__name__)

GATE = "to_gate_compress"
_START_AT_ZERO = ("attn1.to_out", "ffn.net.2", "time_proj", "proj_out", GATE)
_HIGHEST_FREQUENCY_GAIN = 3.0
_RELEASED_SIZE = (21, 60, 104)  # 81 frames of 480x832


@dataclass(frozen=True)
class WanConfig:
    network: dict[str, Any]  # the config.json of diffusers' model
    size: tuple[Count, Count, Count] | None = None  # latent frames, height and width
    text_length: Count = 512  # there is no mask, so the padding's length changes the output
    causal: Causality | None = None
    sparsity: Decay | None = None
    expand_timesteps: bool = False  # as in TI2V: a picture may take the place of the first frame

    def __post_init__(self) -> None:
        if self.causal and self.sparsity is not None:
            raise ValueError(
                "A model is causal or sparse, but not both. Start a causal student from a dense "
                "model, without vsa.sparsity."
            )


class Wan(SequenceParallel, Denoiser, WanTransformer3DModel):  # type: ignore[misc]
    config: Any
    blocks: nn.ModuleList
    condition_embedder: Any
    patch_embedding: nn.Conv3d
    proj_out: nn.Linear
    scale_shift_table: nn.Parameter
    Settings = WanConfig
    text_length: int
    null_is_empty_prompt = True
    caches_text = True
    lora_targets: tuple[str, ...] = ("to_q", "to_k", "to_v", "to_out.0")

    def __init__(self, settings: WanConfig) -> None:
        WanTransformer3DModel.__init__(self, **arguments(WanTransformer3DModel, settings.network))
        c = self.config
        self.first_frame = first_frame_of(c, settings.expand_timesteps)
        if c.patch_size[0] != 1 or c.patch_size[1] != c.patch_size[2] or c.attention_head_dim % 2:
            raise ValueError("it needs square patches of one frame, and heads of an even width.")
        self.shape = (c.out_channels or c.in_channels, *(settings.size or _RELEASED_SIZE))
        self.patch = self.size_multiple = c.patch_size[1]
        self.width, self.depth = c.num_attention_heads * c.attention_head_dim, c.num_layers
        self.feature_width, self.feature_count = self.width, self.depth
        self.heads = c.num_attention_heads
        self.text_width, self.text_length = c.text_dim, settings.text_length
        self.causal, self.sparsity = settings.causal, settings.sparsity
        self.has_forward_mode = self.sparsity is None and not self.causal
        for block in self.blocks:
            block.__class__ = Block
            if self.sparsity is not None:
                block.add_module(GATE, nn.Linear(self.width, self.width))
        if self.sparsity is not None:
            self.lora_targets += (GATE,)
        if c.added_kv_proj_dim:
            self.lora_targets += ("add_k_proj", "add_v_proj")

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return list(self.blocks)

    def additions(self) -> dict[str, tuple[int, ...]]:
        shapes = {"weight": (self.width, self.width), "bias": (self.width,)}
        layers = range(0 if self.sparsity is None else self.depth)
        return {f"blocks.{i}.{GATE}.{name}": s for i in layers for name, s in shapes.items()}

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        """Yield weights whose residual branches start at zero, and heads at random offsets.

        With heads that start even, the past and the future look alike, and a small model can take
        very long to learn which way things move.
        """
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.named_parameters():
            value = torch.zeros(parameter.shape)
            if name.endswith(("attn1.to_q.bias", "attn1.to_k.bias")):
                value.normal_(generator=generator)
            elif name.endswith(("attn1.norm_q.weight", "attn1.norm_k.weight")):
                heads, start = value.fill_(1).view(self.config.num_attention_heads, -1), 0
                for size in rope_parts(self.config.attention_head_dim):
                    heads[:, start : start + 2] = _HIGHEST_FREQUENCY_GAIN
                    start += size
            elif "norm" in name and name.endswith("weight"):
                value.fill_(1)
            elif name.endswith(".scale_shift_table"):
                value[:, [2, 5]] = 1  # the two gates
            elif name.endswith("weight") and not any(layer in name for layer in _START_AT_ZERO):
                nn.init.xavier_uniform_(value.view(len(value), -1), generator=generator)
            yield name, value

    def forward(
        self,
        x: Tensor,
        sigma: Tensor,
        cond: Condition,
        *,
        features: list[Tensor] | None = None,
        sparsity: float | None = None,
        cache: TextCache | None = None,
        commit: bool = False,
        predict: bool = True,
        doubled: bool = False,
        clean: Tensor | None = None,
    ) -> Tensor:
        """Predict the velocity. `sigma` is [B], or [B, F] for each frame.

        `sparsity` takes the place of a sparse model's own.
        With a `KVCache`, `x` is the chunk that follows it, and `commit` adds that chunk to it.
        Without `predict`, that is all: the pass stops early, and returns an empty tensor.
        `doubled` promises that the two halves of `x` and `sigma` are the same.
        With a `clean` clip, each chunk of a causal model sees that clip's past in place of `x`'s.
        """
        ahead = 0  # the clean frames, which come first
        if clean is not None:
            assert self.causal and cache is None
            ahead = self.causal.chunks(x.shape[2])[-1].start
            sigma = F.pad(sigma.view(len(x), -1).expand(-1, x.shape[2]), (ahead, 0))
            x = torch.cat([clean[:, :, :ahead], x], dim=2)
        (_, _, frames, height, width), p = x.shape, self.patch
        if height % p or width % p:  # which diffusers would crop
            raise ValueError(f"Patches of {p} do not tile {height}x{width}.")
        dtype = self.scale_shift_table.dtype
        embedder = self.condition_embedder
        patches, known = self.patch_embedding, None
        if self.first_frame and self.first_frame.as_channels:
            x = with_channels(x, cond[LATENTS], self.config.in_channels)
        elif self._replaces_first(cond):
            known = velocity_to(cond[LATENTS], x, sigma)
            x, sigma = with_first(x, cond[LATENTS]), clean_first(sigma, frames)
        x = rearrange(x.to(dtype), "b c f (h p) (w q) -> b f (h w) (c p q)", p=p, q=p)
        group, tokens = self.sequence, x.shape[2]
        x = F.linear(group.split(x), patches.weight.flatten(1), patches.bias).float()
        waves = embedder.timesteps_proj(1000 * sigma.float().flatten())
        time = embedder.time_embedder(waves.to(dtype)).view(len(x), -1, 1, self.width)
        times = embedder.time_proj(F.silu(time)).view(len(x), -1, 6, self.width).float()

        video, grid = (
            cache if isinstance(cache, KVCache) else None,
            (frames, height // p, width // p),
        )
        pattern, past = self._pattern(grid, video, sparsity, x.device, ahead)
        pattern = replace(pattern, group=group)
        texts: Sequence[Tensor | KV | None] | None = cache.text if cache else None
        image = embedder.image_embedder(cond[EMBEDS].to(dtype)) if self.config.image_dim else None
        if texts is None or torch.is_grad_enabled():
            words = embedder.text_embedder(self._padded(cond["text"]).to(dtype))
            if image is not None and not self.config.added_kv_proj_dim:  # it has no keys of its own
                words = torch.cat([image, words], dim=1)
            texts = [words] * self.depth
        texts = texts if predict else [*texts[:-1], None]
        x, kept = x[: len(x) // 2] if doubled else x, list[tuple[KV, ...]]()
        for i, (block, text) in enumerate(zip(self.blocks, texts, strict=True)):
            seen = () if text is None else tuple(kvs[i] for kvs in past)
            x, pairs = block(x, times, text, pattern, seen, image)
            kept.append(pairs if commit else pairs[-1:] if cache else ())
            if features is not None:
                read = is_read(features, i)
                features.append((group.gather(x, tokens) if read else x[:, :0]).flatten(1, 2))
        if video and commit and self.causal:
            video.commit([pairs[0] for pairs in kept], frames, self.causal)
        if not predict:
            return x.new_empty(0)
        if cache and all(kept):
            cache.text = [pairs[-1] for pairs in kept]

        shift, scale = (self.scale_shift_table + time.float()).chunk(2, dim=2)
        out: Tensor = self.proj_out(modulated_norm(x, shift, scale, self.config.eps).to(dtype))
        out = group.gather(out.float(), tokens)
        out = rearrange(out, "b f (h w) (p q c) -> b c f (h p) (w q)", h=height // p, p=p, q=p)
        return out[:, :, ahead:] if known is None else with_first(out, known)

    def _replaces_first(self, cond: Condition) -> bool:
        return bool(self.first_frame and not self.first_frame.as_channels and LATENTS in cond)

    def finish(self, x: Tensor, cond: Condition) -> Tensor:
        return with_first(x, cond[LATENTS]) if self._replaces_first(cond) else x

    def under_two_conditions(self, x: Tensor, sigma: Tensor, both: Condition) -> Tensor:
        """Share the first block's self-attention, which comes before any text."""
        velocities: Tensor = self(torch.cat([x, x]), sigma.repeat(2), both, doubled=True)
        return velocities

    def _padded(self, text: Tensor) -> Tensor:
        """Pad or cut texts to `text_length`. Wan takes no mask, and its padding is zeros."""
        # To look at a GPU's texts would be to wait for it, so there a long row is a long text.
        if text.shape[1] > self.text_length and (
            not text.is_cpu or text[:, self.text_length :].any()
        ):
            _warn_of_long_texts(self.text_length)
        return F.pad(text, (0, 0, 0, self.text_length - text.shape[1]))

    def _pattern(
        self,
        grid: tuple[int, int, int],
        cache: KVCache | None,
        sparsity: float | None,
        device: torch.device,
        ahead: int,
    ) -> tuple[Pattern, list[tuple[KV, ...]]]:
        """The pattern of self-attention, and the cached frames that it refers to."""
        causal, width = self.causal, self.config.attention_head_dim
        if causal and cache:
            chunk = range(cache.length, cache.length + grid[0])
            seen = causal.seen_by(chunk)
            # Beyond the training length the sinks follow, at a distance that training has seen.
            drift = max(chunk.stop - max(self.shape[1], len(seen)), 0)
            places = [f + drift * (f < min(causal.sink_size, chunk.start)) for f in seen]
            rope = _rope(tuple(f - places[0] for f in places), *grid[1:], width, device)
            past = [cache.frames[f] for f in seen if f < chunk.start]
            return Pattern(grid, rope, cached=True), past
        if cache:
            raise ValueError("Only a causal model takes a cache.")
        rope = _rope((*range(ahead), *range(grid[0] - ahead)), *grid[1:], width, device)
        if causal and ahead:
            return Pattern(grid, rope, tuple(causal.teacher_forced(grid[0] - ahead))), []
        if causal and trains_by_flex(device, width):
            return Pattern(grid, rope, mask=_causal_mask(causal, grid, device)), []
        if causal:
            spans = tuple((chunk, tuple(causal.seen_by(chunk))) for chunk in causal.chunks(grid[0]))
            return Pattern(grid, rope, spans), []
        sparsity = self.sparsity if sparsity is None else sparsity
        level = None if sparsity is None else torch.tensor(sparsity, dtype=torch.float64)
        return Pattern(grid, rope, sparsity=level), []


@constant
def _causal_mask(causal: Causality, grid: tuple[int, int, int], device: torch.device) -> BlockMask:
    frames = [causal.span_of(chunk) for chunk in causal.chunks(grid[0]) for _ in chunk]
    tokens = grid[1] * grid[2]
    return span_mask(tokens * torch.tensor(frames).repeat_interleave(tokens, dim=0), device)


@constant
def _rope(
    frames: tuple[int, ...], rows: int, columns: int, width: int, device: torch.device
) -> Tensor:
    """The cached RoPE table of a window, whose frames are numbered from zero."""
    return send(rope_table(list(frames), rows, columns, width), device)


@functools.cache
def _warn_of_long_texts(length: int) -> None:
    logger.warning("This model reads the first %d tokens of a text, and some have more.", length)
