"""Causal Forcing on clips of two one-pixel frames, of unit variance and correlation 0.8."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.data.batch import Batch
from stillhouse.data.moving_digits import MovingDigits
from stillhouse.engine.learner import Learner
from stillhouse.engine.world import World
from stillhouse.metrics.chunk_borders import frame_changes, jumps
from stillhouse.metrics.motion import MotionScorer
from stillhouse.models.base import Denoiser
from stillhouse.models.causal import Causality
from stillhouse.preparing.trajectories import Tracer
from stillhouse.sampling.generator import Generator
from stillhouse.sampling.path import FlowPath
from stillhouse.solvers.flow import FlowSolver
from stillhouse.solvers.ode_init import ODEInitSolver

RHO, ROWS, SHAPE = 0.8, range(40_000), (1, 2, 1, 1)
COVARIANCE = torch.tensor([[1, RHO], [RHO, 1]])
NOTHING = Condition(len(ROWS))


def clips():
    frames = Rng("data", rows=ROWS).normal(2) @ torch.linalg.cholesky(COVARIANCE).T
    return frames.view(-1, *SHAPE)


def gaussian_velocity(x, sigma, mean, variance):
    slope = (sigma - (1 - sigma) * variance) / ((1 - sigma) ** 2 * variance + sigma**2)
    return slope * (x - (1 - sigma) * mean) - mean


class Bidirectional(Denoiser):
    def forward(self, x, sigma, cond):
        variances, axes = torch.linalg.eigh(COVARIANCE)
        along = gaussian_velocity(x.flatten(1) @ axes, sigma[:, None], 0, variances)
        return (along @ axes.T).view_as(x)


class CausalOracle(Denoiser):
    causal = Causality(1)

    def forward(self, x, sigma, cond, cache, commit=False, predict=True):
        if commit:
            cache.first = x
            return x
        mean, variance = (RHO * cache.first, 1 - RHO**2) if hasattr(cache, "first") else (0, 1)
        return gaussian_velocity(x, sigma.view(-1, 1, 1, 1, 1), mean, variance)


class LinearCausal(Denoiser):
    """Its weights: the first frame on itself, the second on itself, and the second on the first."""

    causal = Causality(1)

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(3))

    def forward(self, x, sigma, cond, clean=None):
        (first, second), (a, b, c) = x.unbind(2), self.weights
        past = first if clean is None else clean[:, :, 0]
        return torch.stack([a * first, b * second + c * past], dim=2)


def fitted(solver_of, x):
    """The weights that minimise a solver's own loss."""
    model = LinearCausal()
    optimizer = torch.optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")
    solver = solver_of(Learner(model, optimizer, World()))

    def loss():
        optimizer.zero_grad()
        (mean := solver.loss(Batch(x, NOTHING, ROWS), Rng(1, rows=ROWS)).total / len(x)).backward()
        return mean

    optimizer.step(loss)
    return model.weights.tolist()


@pytest.mark.parametrize("forcing", ["teacher", "diffusion"])
def test_forcing_learns_each_frame_given_the_past_that_it_sees(forcing):
    s, path = 0.5, FlowPath(sigma_min=0.5, sigma_max=0.5)
    weights = fitted(
        lambda model: FlowSolver(model, path, 0.0, F.mse_loss, None, None, None, forcing), clips()
    )
    # The second frame, given the first as the model sees it, is N(gain x, variance).
    power = (1 - s) ** 2 + s**2
    gain = RHO if forcing == "teacher" else RHO * (1 - s) / power
    variance = 1 - gain**2 * (1 if forcing == "teacher" else power)
    expected = [
        gaussian_velocity(1, s, 0, 1),
        gaussian_velocity(1, s, 0, variance),
        gaussian_velocity(0, s, gain, variance),
    ]
    assert weights == pytest.approx(expected, abs=0.03)


def test_each_chunk_draws_its_own_level():
    x, rng = torch.zeros(4, 1, 5, 1, 1), Rng(0, rows=range(4))
    p = FlowPath().sample_by_chunk(x, Causality(2).chunks(5), rng)
    assert (p.sigma.diff(dim=1) != 0).tolist() == [[False, False, True, False]] * 4
    torch.testing.assert_close(p.x.flatten(1), p.sigma * p.noise.flatten(1))


@pytest.mark.parametrize(("causal", "variance"), [(False, 0.8), (True, 1.0)])
def test_only_a_causal_teachers_trajectories_keep_the_variance(causal, variance):
    levels, rng = tuple(torch.linspace(1, 0, 201).tolist()), Rng(0, rows=ROWS)
    tracer = Tracer(None, None, None, levels, (1.0,), 1.0, 1, None, {})
    if causal:
        x = tracer.solve_by_chunk(Generator(CausalOracle(), None, SHAPE), clips(), NOTHING, rng)
    else:
        x = tracer.solve(Bidirectional(), rng.normal(*SHAPE), NOTHING, None)
    settings = None, torch.ones(1), {2: torch.arange(2)}, None, None, None, causal
    a, b, c = fitted(lambda student: ODEInitSolver(student, *settings), x)
    assert (1 - a) ** 2 == pytest.approx(variance, abs=0.02)  # a step gives noise - velocity
    if causal:
        assert [(1 - b) ** 2, -c] == pytest.approx([1 - RHO**2, RHO], abs=0.02)


def test_jumps_are_told_apart_at_borders_and_inside_chunks():
    levels = torch.tensor([0, 0.1, 0.7, 0.8, 0.2, 0.1]).view(1, 1, 6, 1, 1)
    assert jumps(frame_changes(levels), {2, 4}).tolist() == [pytest.approx([0.3, 0.05])]
    assert jumps(frame_changes(levels), range(1, 6))[0, 1] == 0


def test_a_moving_digit_jumps_only_where_it_is_replaced():
    real = MovingDigits().read(list(range(0, 48, 6))).x  # two digits, in each direction
    scorer, spliced = MotionScorer(), torch.cat([real[:4, :, :2], real[4:, :, 2:]], dim=2)
    assert not scorer.frame_changes(real).any()
    assert (scorer.frame_changes(spliced) > 0).tolist() == [[False, True, False, False, False]] * 4
