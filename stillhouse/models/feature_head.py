"""A GAN head that reads a frozen denoiser's features, for samples of any shape."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..base.condition import Condition
from .base import Denoiser, Features

_TAPS = 3
_SPANS = 4
_MIN_HIDDEN = 128


def spread_taps(depth: int) -> list[int]:
    """Choose up to three of `depth` blocks, evenly spread and ending with the last."""
    return sorted({(depth * (i + 1) - 1) // _TAPS for i in range(_TAPS)})


def uniform_weights(module: nn.Module, seed: int) -> Iterator[tuple[str, Tensor]]:
    """Fresh weights for linear layers: uniform within 1 / sqrt(inputs), with zero biases."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in module.named_parameters():
        value = torch.zeros(parameter.shape)
        if value.ndim == 2:
            value.uniform_(-1, 1, generator=generator).div_(value.shape[1] ** 0.5)
        yield name, value


def span_means(tokens: Tensor, count: int) -> Tensor:
    """Average [B, L, D] over `count` consecutive spans of tokens, to [B, count, D].

    This is adaptive average pooling, whose own backward pass on a GPU is not deterministic.
    """
    length, spans = tokens.shape[1], torch.arange(count, device=tokens.device)[:, None]
    places = torch.arange(length, device=tokens.device)
    inside = (places >= spans * length // count) & (places * count < (spans + 1) * length)
    return (inside / inside.sum(dim=1, keepdim=True)).to(tokens.dtype) @ tokens


class BlockHead(nn.Module):
    """One block's logit: a layer on each token, the means of four spans of them, then an MLP.

    Spans are bands of a picture, or stretches of a clip. Unlike one mean, they let the MLP compare
    a sample's parts, and unlike all tokens side by side, their number is the same at any size.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(width // 4, _MIN_HIDDEN)
        self.tokens = nn.Linear(width, hidden)
        self.spans = nn.Linear(_SPANS * hidden, hidden)
        self.logit = nn.Linear(hidden, 1)

    def forward(self, features: Tensor) -> Tensor:
        tokens = F.silu(self.tokens(F.layer_norm(features.float(), features.shape[-1:])))
        logit: Tensor = self.logit(F.silu(self.spans(span_means(tokens, _SPANS).flatten(1))))
        return logit.float()


class FeatureHead(nn.Module):
    """A `BlockHead` for each tapped block. Features carry the condition and the noise level."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.taps = spread_taps(depth)
        self.heads = nn.ModuleList(BlockHead(width) for _ in self.taps)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Map the tapped features, each [B, L, D], to logits [B, taps], high for real samples."""
        return torch.cat([head(each) for head, each in zip(self.heads, features, strict=True)], 1)


class _Tapped(Features):
    """A `features` argument that frees the outputs of the blocks that are not read."""

    def append(self, features: Tensor) -> None:
        super().append(features if len(self) in self.read else features.new_empty(0))


def tapped_features(
    model: Denoiser, taps: Sequence[int], x: Tensor, sigma: Tensor, cond: Condition
) -> list[Tensor]:
    """Run a denoiser on `x`, and return its features at the indices `taps`."""
    features = _Tapped(taps)
    velocity = model(x, sigma, cond, features=features)
    *earlier, last = (features[index] for index in taps)
    if velocity.requires_grad:
        # FSDP gathers the weights outside the blocks again only when a gradient reaches the output.
        last = last + 0 * velocity.mean()
    return [*earlier, last]
