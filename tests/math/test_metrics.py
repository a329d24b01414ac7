import numpy as np
import pytest
import torch
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import polynomial_kernel

from stillhouse.data.digits import read_digits
from stillhouse.metrics.distances import (
    coverage,
    frechet_distance,
    kernel_distance,
    match,
    nearest_distances,
)
from stillhouse.metrics.pixels import PixelScorer


def test_frechet_distance_matches_scipy():
    a, b = (torch.randn(300, 5) @ torch.randn(5, 5) + shift for shift in (0, 1))
    cov_a, cov_b = np.cov(a.T.numpy()), np.cov(b.T.numpy())
    trace = np.trace(cov_a + cov_b - 2 * linalg.sqrtm(cov_a @ cov_b).real)
    expected = float((a.mean(0) - b.mean(0)).square().sum()) + trace
    assert frechet_distance(a, b) == pytest.approx(expected, rel=1e-5)


def test_frechet_distance_has_its_closed_form_on_singular_data():
    x = read_digits()[:][0].flatten(1).double()  # three pixels never change
    assert frechet_distance(x, x) == pytest.approx(0, abs=1e-5)
    stretched = x.mean(0) + 3 * (x - x.mean(0)) + 0.5
    assert frechet_distance(stretched, x) == pytest.approx(64 * 0.25 + 4 * float(x.var(0).sum()))


def test_frechet_distance_with_fewer_points_than_features():
    x = torch.randn(6, 5000, dtype=torch.float64)
    assert frechet_distance(2 * x - x.mean(0), x) == pytest.approx(float(x.var(0).sum()))


def test_kernel_distance_matches_sklearn_and_has_no_bias():
    a, b = torch.randn(600, 5).double(), torch.randn(40, 5).double() + 0.5
    within = (polynomial_kernel(x)[~np.eye(len(x), dtype=bool)].mean() for x in (a, b))
    assert kernel_distance(a, b) == pytest.approx(sum(within) - 2 * polynomial_kernel(a, b).mean())
    small = [kernel_distance(*torch.randn(2, 8, 20)) for _ in range(500)]
    assert abs(np.mean(small)) < 3 * np.std(small) / 500**0.5


def test_match_is_one_for_pairs_and_a_half_by_chance():
    real = torch.randn(700, 8)
    assert match(real + 0.01, real) == 1
    assert match(real.roll(1, 0), real) == pytest.approx(0.5, abs=0.04)
    assert match(torch.zeros(700, 8), real) == 0.5


def test_neighbour_scores_match_brute_force():
    points, support = torch.randn(700, 4) + 1, torch.randn(600, 4)
    distances = cdist(points, support)
    radii = np.sort(cdist(support, support), axis=1)[:, 3]
    assert coverage(points, support) == pytest.approx((distances <= radii).any(1).mean(), abs=2e-3)
    np.testing.assert_allclose(nearest_distances(points, support), distances.min(1), atol=1e-4)


def test_each_score_catches_its_own_failure():
    digits = read_digits()
    scorer = PixelScorer(digits.subset(slice(0, None, 2)))
    (seen, seen_labels), (fresh, labels) = digits[0::2], digits[1::2]
    seen, fresh = scorer.embed(seen), scorer.embed(fresh)
    honest = scorer(fresh, seen, labels)
    assert honest["accuracy"] > 0.97 and honest["nearest"] > 2
    assert honest["precision"] > 0.85 and honest["recall"] > 0.85
    assert scorer(seen, seen, seen_labels)["nearest"] < 0.01  # copying
    assert scorer(fresh, seen, labels[torch.randperm(len(labels))])["accuracy"] < 0.15
    collapsed = scorer(fresh[labels < 2], seen, labels[labels < 2])
    assert collapsed["precision"] > 0.85 and collapsed["recall"] < 0.35
    assert collapsed["fd"] > 10 * honest["fd"]
    assert scorer(torch.rand_like(fresh), seen, labels)["precision"] == 0
