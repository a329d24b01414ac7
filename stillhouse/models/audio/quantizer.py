"""A residual vector quantiser with EMA codebooks (Defossez et al., 2022, arXiv:2210.13438).

Its buffers have the names of those in transformers' EnCodec.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...base.rng import send

_SMOOTHING = 1e-5
_REVIVED_SHARE = 0.5  # of the mean count, which gives a new code time to be found


class Codebook(nn.Module):
    inited: Tensor
    cluster_size: Tensor  # the EMA of each code's count,
    embed_avg: Tensor  # that of the sum of its vectors,
    embed: Tensor  # and their ratio

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        shapes = {"inited": (1,), "cluster_size": (size,)}
        for name, shape in (shapes | dict.fromkeys(["embed", "embed_avg"], (size, width))).items():
            self.register_buffer(name, torch.zeros(shape))

    def nearest(self, x: Tensor) -> Tensor:
        """The index of each vector's nearest code: [..., D] -> [...]."""
        lengths = x.square().sum(dim=-1, keepdim=True)
        return (lengths - 2 * x @ self.embed.T + self.embed.square().sum(dim=1)).argmin(dim=-1)

    def _tally(self, x: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Count and sum each code's vectors.

        It uses a matrix product, since a GPU adds scattered values in an order that differs by
        rank.
        """
        members = x.new_zeros(len(x), len(self.embed)).scatter_(1, codes[:, None], 1.0)
        return members.sum(dim=0), members.T @ x

    def _drawn(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """Draw a vector of `x` for each code, without repeats if there are enough."""
        order = torch.randperm(max(len(x), len(self.embed)), generator=generator)
        return x[send(order[: len(self.embed)] % len(x), x.device)]

    def start(self, x: Tensor, iterations: int, generator: torch.Generator) -> None:
        """Initialise the codes by k-means on `x` [N, D]. An empty cluster keeps its centre."""
        self.embed.copy_(self._drawn(x, generator))
        for _ in range(iterations):
            counts, sums = self._tally(x, self.nearest(x))
            means = sums / counts.clamp_min(1)[:, None]
            self.embed.copy_(means.where(counts[:, None] > 0, self.embed))
        self.cluster_size.copy_(self._tally(x, self.nearest(x))[0])
        self.embed_avg.copy_(self.embed * self.cluster_size[:, None])
        self.inited.fill_(1)

    def learn(
        self, x: Tensor, codes: Tensor, decay: float, dead_share: float, generator: torch.Generator
    ) -> None:
        """Move each code to its vectors. One used under `dead_share` of the mean is replaced."""
        counts, sums = self._tally(x, codes)
        sizes = self.cluster_size.lerp(counts, 1 - decay)
        totals = self.embed_avg.lerp(sums, 1 - decay)
        # The count and the sum are reset too, or the next update would bring the dead code back.
        dead, revived = sizes < dead_share * sizes.mean(), _REVIVED_SHARE * sizes.mean()
        sizes = torch.where(dead, revived, sizes)
        totals = torch.where(dead[:, None], revived * self._drawn(x, generator), totals)
        smoothed = sizes.sum() * (sizes + _SMOOTHING) / (sizes.sum() + len(sizes) * _SMOOTHING)
        sound = x.isfinite().all()
        news = (sizes, totals, totals / smoothed[:, None])
        for buffer, new in zip((self.cluster_size, self.embed_avg, self.embed), news, strict=True):
            buffer.copy_(new.where(sound, buffer))


@dataclass(frozen=True)
class CodebookRule:
    """How codebooks learn. They take no gradient."""

    decay: float = 0.99
    dead_share: float = 0.1
    kmeans_iters: int = 50


class ResidualQuantizer(nn.Module):
    """Quantises latents [B, D, frames] to codes [B, K, frames], in float32."""

    def __init__(self, codebooks: int, size: int, width: int) -> None:
        super().__init__()
        self.books = [Codebook(size, width) for _ in range(codebooks)]
        self.layers = nn.ModuleList(nn.ModuleDict({"codebook": book}) for book in self.books)

    def _residuals(self, z: Tensor, count: int | None) -> Iterator[tuple[Codebook, Tensor, Tensor]]:
        """Each codebook, with the residual that it is given and the codes that it answers."""
        residual = z.float().transpose(1, 2)
        for book in self.books[:count]:
            with torch.autocast(z.device.type, enabled=False):
                codes = book.nearest(residual.detach())
            following = residual - book.embed[codes]
            yield book, residual, codes
            residual = following

    def encode(self, z: Tensor, count: int | None = None) -> Tensor:
        """The codes of the first `count` codebooks."""
        return torch.stack([codes for _, _, codes in self._residuals(z, count)], dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        parts = [book.embed[own] for book, own in zip(self.books, codes.unbind(1), strict=False)]
        return torch.stack(parts).sum(dim=0).transpose(1, 2)

    def forward(self, z: Tensor, count: int | None = None) -> tuple[Tensor, Tensor]:
        """The quantised latents, with gradients passed straight through, and the penalty."""
        layers = [(r, book.embed[codes]) for book, r, codes in self._residuals(z, count)]
        penalty = torch.stack([F.mse_loss(residual, code) for residual, code in layers]).mean()
        quantised = torch.stack([code for _, code in layers]).sum(dim=0).transpose(1, 2)
        return z + (quantised - z).detach(), penalty

    @property
    def started(self) -> bool:
        return bool(self.books[0].inited)

    @torch.no_grad()
    def start(self, z: Tensor, rule: CodebookRule, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        residual = z.float().transpose(1, 2).flatten(0, 1)
        for book in self.books:
            book.start(residual, rule.kmeans_iters, generator)
            residual = residual - book.embed[book.nearest(residual)]

    @torch.no_grad()
    def learn(self, z: Tensor, rule: CodebookRule, seed: int) -> None:
        """Update the codebooks. Given the same latents and seed, all ranks keep the same ones."""
        generator = torch.Generator().manual_seed(seed)
        for book, residual, codes in self._residuals(z, None):
            book.learn(
                residual.flatten(0, 1), codes.flatten(), rule.decay, rule.dead_share, generator
            )
