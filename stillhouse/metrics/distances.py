"""Comparisons between two sets of feature vectors, each [N, D]."""

from collections.abc import Iterator

import torch
from torch import Tensor

_CHUNK = 512


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """The Frechet distance between Gaussians fitted to the sets.

    That is |mu_a - mu_b|^2 + tr(A + B - 2 (A B)^1/2).
    """
    a, b = a.double(), b.double()
    p, q = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5, mode="r").R for x in (a, b))
    return _frechet(a.mean(0) - b.mean(0), p, q)


def moments(x: Tensor) -> Tensor:
    """Second moments [D + 1, D + 1] of the vectors extended by a 1, as sums that add over sets."""
    extended = torch.nn.functional.pad(x.double(), (0, 1), value=1)
    return extended.T @ extended


def frechet_of_moments(a: Tensor, b: Tensor) -> float:
    """The Frechet distance from two sets' `moments`, for sets that are never held whole."""

    def fitted(sums: Tensor) -> tuple[Tensor, Tensor]:
        count, mean = sums[-1, -1], sums[-1, :-1] / sums[-1, -1]
        values, vectors = torch.linalg.eigh(
            (sums[:-1, :-1] - count * mean.outer(mean)) / (count - 1)
        )
        return mean, values.clamp_min(0).sqrt()[:, None] * vectors.T

    if not (a.isfinite().all() and b.isfinite().all()):
        return torch.nan
    (mean_a, p), (mean_b, q) = fitted(a), fitted(b)
    return _frechet(mean_a - mean_b, p, q)


def _frechet(gap: Tensor, p: Tensor, q: Tensor) -> float:
    """The Frechet distance from the means' gap and the covariances A = P' P and B = Q' Q.

    The last trace is the sum of the singular values of P Q'. That form stays real when a covariance
    is singular, and small when the sets are.
    """
    cross = torch.linalg.svdvals(p @ q.T).sum()
    return max(float(gap.square().sum() + p.square().sum() + q.square().sum() - 2 * cross), 0.0)


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """KID (Binkowski et al., 2018, arXiv:1801.01401). Unlike FD, small sets do not raise it."""

    def mean(x: Tensor, y: Tensor) -> float:
        kernels = ((chunk @ y.T / x.shape[1] + 1) ** 3 for chunk in x.split(_CHUNK))
        total, count = sum(float(k.sum()) for k in kernels), len(x) * len(y)
        if x is not y:
            return total / count
        return (total - float(((x.square().mean(dim=1) + 1) ** 3).sum())) / (count - len(x))

    a, b = a.to(torch.float64, copy=True), b.to(torch.float64, copy=True)
    return mean(a, a) + mean(b, b) - 2 * mean(a, b)


def match(fake: Tensor, real: Tensor) -> float:
    """How often a real point is nearer to the fake in its row than to another. Chance is 0.5."""
    nearer = 0.0
    for number, distances in enumerate(_rows(real, fake)):
        own = distances.diagonal(number * _CHUNK)[:, None]
        nearer += float((own < distances).sum() + ((own == distances).sum() - len(own)) / 2)
    return nearer / (len(fake) * (len(fake) - 1))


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
    """Each point's Euclidean distance to the nearest of `others`, [N]."""
    return torch.cat([d.amin(dim=1) for d in _rows(points, others)])


def _rows(points: Tensor, others: Tensor) -> Iterator[Tensor]:
    """The distance matrix, a few rows at a time."""
    norms = others.square().sum(dim=1)
    for chunk in points.split(_CHUNK):
        squared = torch.addmm(norms, chunk, others.T, alpha=-2)
        yield squared.add_(chunk.square().sum(dim=1, keepdim=True)).clamp_min_(0).sqrt_()
