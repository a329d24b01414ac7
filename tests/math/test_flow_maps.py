"""MeanFlow, sCM and rCM on a Gaussian, whose velocity and flow map have closed forms."""

import math

import pytest
import torch
from torch import nn

from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.rng import Rng
from stillhouse.data.batch import Batch
from stillhouse.engine.learner import Learner
from stillhouse.engine.world import World
from stillhouse.models.base import Denoiser
from stillhouse.sampling.flow_map import FlowMapSampler
from stillhouse.sampling.levels import Levels
from stillhouse.sampling.path import FlowPath, Noised
from stillhouse.sampling.tangents import time_derivative
from stillhouse.solvers.meanflow import Intervals, MeanFlowSolver
from stillhouse.solvers.rcm import RCMSolver
from stillhouse.solvers.scm import ContinuousConsistency, SCMSolver

S = 0.5  # the data's deviation


def deviation(sigma):
    return ((1 - sigma) ** 2 * S**2 + sigma**2) ** 0.5


def velocity(x, sigma, mean=1.0):
    return -mean + (sigma - (1 - sigma) * S**2) * (x - (1 - sigma) * mean) / deviation(sigma) ** 2


def mean_velocity(x, sigma, r, mean=1.0):
    """(x - flow map) / (sigma - r), with the difference divided out so that r may equal sigma."""
    slope = ((sigma + r) * (1 + S**2) - 2 * S**2) / (deviation(sigma) + deviation(r))
    return -mean + slope * (x - (1 - sigma) * mean) / deviation(sigma)


class Gaussian(Denoiser):
    """The exact flow map of N(means[label], S^2). Label 1 means none."""

    shape, num_classes, takes_sigma_end = (1,), 1, True

    def __init__(self, mean=1.0, unconditional=0.0, to_data=False):
        super().__init__()
        self.means = nn.Parameter(torch.tensor([mean, unconditional], dtype=torch.float64))
        self.to_data = to_data  # a consistency model

    def forward(self, x, sigma, cond, sigma_end=None):
        r = sigma * (not self.to_data) if sigma_end is None else sigma_end
        mean = self.means[cond["label"], None]
        return mean_velocity(x, sigma[:, None].double(), r[:, None].double(), mean)


class Exact(Rng):
    """Draws in float64."""

    def _draw(self, distribution, shape):
        return super()._draw(distribution, shape).double()

    def fork(self, *key):
        return Exact(*self.key, *key, rows=self.rows)

    def at(self, rows):
        return Exact(*self.key, rows=rows)


def labels(count):
    return Condition(label=torch.zeros(count, dtype=torch.int64))


def batch_of(count, mean=1.0, size=1):
    x = mean + S * torch.randn(count, size, dtype=torch.float64)
    return Batch(x, labels(count), range(count))


def learner(module, lr=0.0):
    return Learner(module, torch.optim.SGD(module.parameters(), lr), World())


def number(value):
    return torch.tensor([value], dtype=torch.float64)


def meanflow(student, teacher, **settings):
    intervals = Intervals(Levels(), instant=0.25, to_data=0.25)
    return MeanFlowSolver(learner(student), teacher, intervals, None, **settings)


def error_of(solver, count=256):
    return float(solver.loss(batch_of(count), Exact(rows=range(count))).terms["error"]) / count


@pytest.mark.parametrize("difference", [None, 1e-4])
def test_the_derivative_follows_the_flow_and_holds_the_end_fixed(difference):
    x, sigma, r, model = number(0.7)[None], number(0.8), number(0.3), Gaussian()
    v, u = model(x, sigma, labels(1)), model(x, sigma, labels(1), r)
    du = time_derivative(lambda x, s: model(x, s, labels(1), r), x, sigma, v.detach(), difference)
    assert [t.item() for t in (v, u, du)] == pytest.approx([-0.4231, -0.5718, 0.2974], abs=1e-4)


def test_a_finite_difference_stays_between_the_end_and_pure_noise():
    sigma, r, seen = torch.tensor([1.0, 0.5, 1.0]), torch.tensor([0.2, 0.5, 1.0]), []

    def f(x, s):
        seen.append(s)
        return 2 * x + 3 * s[:, None]

    found = time_derivative(f, torch.zeros(3, 1), sigma, torch.ones(3, 1), 0.1, floor=r)
    assert all(((r <= s) & (s <= 1)).all() for s in seen)
    assert found[:, 0].tolist() == pytest.approx([5, 5, 0], abs=1e-4)


@pytest.mark.parametrize("difference", [None, 1e-6])
@pytest.mark.parametrize("direction", ["target", "model"])
def test_the_exact_mean_velocity_has_no_meanflow_error(direction, difference):
    settings = {"direction": direction, "difference": difference}
    assert error_of(meanflow(Gaussian(), Gaussian(), **settings)) < 1e-12
    assert error_of(meanflow(Gaussian(1.2), Gaussian(), **settings)) > 0.01
    # Guidance between two Gaussians gives the flow of a third.
    assert error_of(meanflow(Gaussian(2.5), Gaussian(1, 0.25), guidance=3, **settings)) < 1e-12


def test_meanflows_warmup_begins_without_the_derivative():
    solver, errors = meanflow(Gaussian(), Gaussian(), warmup=4), []
    for solver.student.updates in (0, 2, 4, 9):
        torch.manual_seed(0)
        errors.append(error_of(solver))
    assert errors[0] > 0.01 and errors == pytest.approx([errors[0], errors[0] / 4, 0, 0], abs=1e-12)


def gradient_of(solver, mean=1.0, count=40_000):
    solver.loss(batch_of(count, mean), Exact(rows=range(count))).total.backward()
    return solver.student.module.means.grad[0].item() / count


@pytest.mark.parametrize("direction", ["target", "model", "sample"])
def test_with_no_teacher_the_exact_flow_map_is_where_the_gradient_vanishes(direction):
    low, exact, high = (
        gradient_of(meanflow(Gaussian(mean), None, direction=direction, power=0))
        for mean in (0.8, 1.0, 1.2)
    )
    assert low < -0.3 and abs(exact) < 0.03 and high > 0.3


@pytest.mark.parametrize("mix", [0, 0.5, 0.8])
def test_every_mix_has_the_same_guided_flow_as_its_fixed_point(mix):
    low, exact, high = (
        gradient_of(meanflow(Gaussian(mean, 0.25), None, guidance=2, mix=mix, power=0))
        for mean in (1.0, 1.75, 2.5)
    )
    assert low < -0.2 and abs(exact) < 0.05 and high > 0.2


def test_a_dropped_row_is_not_guided_and_anyflow_steers_from_the_mean_velocity():
    p = Noised.between(*torch.randn(2, 2, 1).double(), torch.tensor([0.8, 0.8]).double())
    solver = meanflow(Gaussian(), None, guidance=3, mean_negative=True, direction="sample")
    v, direction = solver.velocities(p, p.sigma - 0.5, labels(2), torch.tensor([True, False]))
    away = mean_velocity(p.x[0], 0.8, 0.3, mean=0)
    torch.testing.assert_close(v, torch.stack([away + 3 * (p.velocity[0] - away), p.velocity[1]]))
    assert torch.equal(direction, p.velocity)


def test_the_adaptive_weight_divides_each_rows_gradient_by_its_error():
    plain, adaptive = (meanflow(Gaussian(2.0), Gaussian(), power=p, constant=0.5) for p in (0, 1))
    found = []
    for solver in (plain, adaptive):
        torch.manual_seed(0)
        found.append(gradient_of(solver, count=1))
    torch.manual_seed(0)
    assert found[1] == pytest.approx(found[0] / (error_of(plain, count=1) + 0.5))


def test_anyflow_rescales_intervals_to_the_last_updates_flow_matching_loss():
    solver = meanflow(Gaussian(2.0), None, weighting="anyflow")
    solver.intervals = lambda rng: (number(0.75).repeat(2), torch.tensor([0.75, 0.25]).double())
    batch, rng = batch_of(2), Exact(0)
    p = Noised.between(batch.x, rng.at(batch.rows).normal(1), number(0.75).repeat(2))
    instant = 0.75 * 0.25**0.5 * (velocity(p.x, 0.75, mean=2) - p.velocity)[0].item() ** 2
    losses = [float(solver.step(iter([[batch]]), rng)["loss"]) for _ in range(2)]
    assert losses[1] == pytest.approx(instant) != losses[0]
    solver.intervals = lambda rng: (number(0.75).repeat(2), number(0.25).repeat(2))
    for _ in range(2):  # with no such rows, the last mean stays
        assert float(solver.step(iter([[batch]]), rng)["loss"]) == pytest.approx(instant)


def test_each_row_draws_its_own_kind_of_interval():
    draw = Intervals(Levels("logit_normal", -0.4, 1.0), instant=0.5, to_data=0.25)
    sigma, r = draw(Rng(rows=range(8000)))
    assert (r <= sigma).all() and draw(Rng(rows=range(7, 8)))[1] == r[7]
    shares = [float(rows.float().mean()) for rows in (r == sigma, r == 0)]
    assert shares == pytest.approx([0.5, 0.25], abs=0.02)
    assert sigma.logit().mean() == pytest.approx(-0.4 + 1 / math.sqrt(math.pi), abs=0.03)


@pytest.mark.parametrize("steps", [None, 1, 5])
def test_a_flow_map_reaches_the_same_sample_in_any_number_of_steps(steps):
    sampler, rows = FlowMapSampler("flow_map", (1.0, 0.8)).adjusted(steps, None), range(9)
    found = sampler(Gaussian(), (1,), labels(9), Exact(rows=rows))
    torch.testing.assert_close(found, 1 + S * Exact(rows=rows).normal(1))
    assert sampler.steps == (steps or 2)
    with pytest.raises(UserError, match="guidance=2 does not apply"):
        sampler.adjusted(None, 2)


def papers_tangent(t, x_t, student, teacher, r, paper):
    """The tangent as the papers write it, in angles, with a numerical derivative."""

    def network(model, x_t, t):
        k = math.cos(t) + math.sin(t)
        v = model(number(x_t / k)[None], number(math.sin(t) / k), labels(1)).item()
        return (math.cos(t) - math.sin(t)) * x_t / k + v / k

    f, taught, h = network(student, x_t, t), network(teacher, x_t, t), 1e-6
    above, below = (network(student, x_t + step * taught, t + step) for step in (h, -h))
    cos, sin, df = math.cos(t), math.sin(t), (above - below) / (2 * h)
    if paper == "scm":
        return -(cos**2) * (f - taught) - r * cos * sin * (x_t + df)
    return -cos * math.sqrt(1 - (r * sin) ** 2) * (f - taught) - cos * sin * (r * x_t + df)


@pytest.mark.parametrize("paper", ["scm", "rcm"])
@pytest.mark.parametrize("updates", [0, 3, 10])
def test_the_consistency_gradient_is_the_papers_normalised_tangent(paper, updates):
    student, teacher, k = Gaussian(1.6), Gaussian(), math.cos(1) + math.sin(1)
    p = Noised(number(0.7 / k)[None], number(math.sin(1) / k), None, None)
    taught = teacher(p.x, p.sigma, labels(1)).detach()
    loss, length = ContinuousConsistency(10, paper)(student, p, labels(1), taught, updates)
    g = papers_tangent(1, 0.7, student, teacher, updates / 10, paper)
    [found], [slope] = (
        torch.autograd.grad(y, student.means) for y in (loss, student(p.x, p.sigma, labels(1)))
    )
    assert length.item() == pytest.approx(abs(g))
    assert found[0].item() == pytest.approx(-2 * g / (abs(g) + 0.1) * slope[0].item() / k)
    assert papers_tangent(1, 0.7, teacher, teacher, 1, paper) == pytest.approx(-0.0298, abs=1e-4)


def scm(student):
    return SCMSolver(learner(student), Gaussian(1, 0.5), ContinuousConsistency(), Levels(), 2, None)


def rcm(student, critic, warmup=0, weight=0.5, steps=1):
    return RCMSolver(
        *(
            learner(student),
            learner(critic),
            Gaussian(1, 0.5),
            ContinuousConsistency(warmup, "rcm"),
        ),
        *(Levels(), FlowPath(sigma_min=0.02, sigma_max=0.98), 1.0, steps, 3, weight, 2, None),
    )


@pytest.mark.parametrize("build", [scm, lambda student: rcm(student, Gaussian(1.5))])
def test_the_exact_consistency_model_of_the_guided_teacher_has_no_tangent(build):
    def metrics(student):
        return build(student).step(iter([[batch_of(64)]]), Exact(0))

    exact = metrics(Gaussian(1.5, to_data=True))
    assert exact["tangent"] < 1e-9 and exact["grad_norm"] < 1e-6
    assert metrics(Gaussian(1.5))["tangent"] > 0.02 < metrics(Gaussian(to_data=True))["tangent"]


@pytest.mark.parametrize("steps", [1, 4])
def test_rcms_dmd_term_pulls_the_students_mean_to_the_teachers(steps):
    def gradient(mean, **settings):
        solver = rcm(Gaussian(mean, to_data=True), Gaussian(mean), steps=steps, **settings)
        solver.dmd_loss(batch_of(500, size=16), Exact(3, rows=range(500))).backward()
        return solver.student.module.means.grad[0].item()

    assert gradient(1.0) < -1 and abs(gradient(1.5)) < 1e-9 and gradient(2.0) > 1
    assert gradient(2.0, weight=None) == pytest.approx(gradient(2.0, weight=14 / 16**0.5))


def test_rcms_dmd_term_is_a_weighted_sum_over_a_sample():
    solver = rcm(Gaussian(2.0, to_data=True), Gaussian(2.0))
    found = solver.dmd_loss(batch_of(1, size=16), Exact(rows=range(1)))
    rng = Exact(rows=range(1))
    x, _ = 2 + S * rng.normal(16), rng.shared_index(1)
    p = solver.path.sample(x, rng)
    real, fake = (p.denoise(velocity(p.x, p.sigma, mean)) for mean in (1.5, 2.0))
    g = (fake - real) / (x - real).abs().mean()
    assert found.item() == pytest.approx(0.5 * g.square().sum().item())


def test_rcms_rollouts_descend_and_only_their_last_step_has_gradients():
    solver, calls, counts = rcm(Gaussian(to_data=True), Gaussian(), steps=4), [], set()
    solver.student.module.register_forward_hook(lambda _, ins, out: calls.append((ins[1], out)))
    for seed in range(16):
        calls.clear()
        x = solver.rollout(batch_of(2000), Exact(seed, rows=range(2000))).detach()
        assert [x.mean(), x.std()] == pytest.approx([1, S], abs=0.04)
        assert [out.requires_grad for _, out in calls] == [False] * (len(calls) - 1) + [True]
        assert (torch.stack([sigma for sigma, _ in calls]).diff(dim=0) <= 0).all()
        counts.add(len(calls))
    assert counts == {1, 2, 3, 4}


def test_rcms_critic_learns_the_student_and_only_after_the_warmup():
    solver = rcm(Gaussian(2.0, to_data=True), Gaussian(), warmup=2)
    solver.critic, counts = learner(solver.critic.module, lr=0.1), []
    for step in range(12):
        solver.step(iter([[batch_of(512)]]), Exact(step))
        counts.append(solver.critic.updates)
    assert counts[:4] == [0, 0, 3, 6]
    assert solver.critic.module.means[0].item() == pytest.approx(2, abs=0.05)
