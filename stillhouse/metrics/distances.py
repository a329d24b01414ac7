"""Comparisons between two sets of feature vectors, each [N, D]."""

from collections.abc import Iterator

import torch
from torch import Tensor

_CHUNK = 512


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """|mu_a - mu_b|^2 + tr(A + B - 2 (A B)^1/2), between Gaussians fitted to the sets."""
    a, b = a.double(), b.double()
    cov_a, cov_b = torch.atleast_2d(a.T.cov()), torch.atleast_2d(b.T.cov())
    # A B has the eigenvalues of the symmetric R' A R, where B = R R'. That form stays real when
    # a covariance is singular, as it is for pixels that never change.
    values, vectors = torch.linalg.eigh(cov_b)
    root = vectors * values.clamp_min(0).sqrt()
    cross = torch.linalg.eigvalsh(root.T @ cov_a @ root).clamp_min(0).sqrt().sum()
    means = (a.mean(0) - b.mean(0)).square().sum()
    return max(float(means + cov_a.trace() + cov_b.trace() - 2 * cross), 0.0)


def coverage(points: Tensor, support: Tensor, k: int = 3) -> float:
    """The share of `points` within some support point's distance to its k-th neighbour.

    Precision is `coverage(fake, real)`, and recall `coverage(real, fake)` (Kynkäänniemi et al.,
    2019, arXiv:1904.06991).
    """
    rank = min(k + 1, len(support))  # each point is its own nearest neighbour
    radii = torch.cat([d.topk(rank, largest=False).values[:, -1] for d in _rows(support, support)])
    inside = torch.cat([(d <= radii).any(dim=1) for d in _rows(points, support)])
    return float(inside.double().mean())


def nearest_distances(points: Tensor, others: Tensor) -> Tensor:
    """[N]: each point's Euclidean distance to the nearest of `others`."""
    return torch.cat([d.amin(dim=1) for d in _rows(points, others)])


def _rows(points: Tensor, others: Tensor) -> Iterator[Tensor]:
    """The distance matrix, a few rows at a time."""
    norms = others.square().sum(dim=1)
    for chunk in points.split(_CHUNK):
        squared = torch.addmm(norms, chunk, others.T, alpha=-2)
        yield squared.add_(chunk.square().sum(dim=1, keepdim=True)).clamp_min_(0).sqrt_()
