"""The GAN head on a teacher's features, LADD, f-distill and Decoupled DMD, on Gaussians."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from exact import Made, Mixture
from torch import nn
from torch.testing import assert_close

from stillhouse.base.condition import Condition
from stillhouse.base.rng import CPU, Rng
from stillhouse.data.batch import Batch
from stillhouse.engine.learner import Learner, Update
from stillhouse.engine.world import World
from stillhouse.losses.f_distill import RATIO_RANGE, WEIGHTS, DivergenceWeights
from stillhouse.models.base import Denoiser
from stillhouse.models.critic import Critic
from stillhouse.models.feature_head import FeatureHead, span_means, tapped_features
from stillhouse.sampling.path import FlowPath
from stillhouse.sampling.rollout import Rolled, Rollout
from stillhouse.sampling.samplers import FewStepSampler
from stillhouse.solvers.discriminator import THIRDS, Discriminator
from stillhouse.solvers.dmd import DMDSolver
from stillhouse.solvers.ladd import LADDSolver

S = 0.5  # the deviation of every Gaussian here
ONE_STEP = Rollout(FewStepSampler("stochastic", (1.0,)), "simulate")


def variance(sigma):
    return ((1 - sigma) * S) ** 2 + sigma**2


class Gaussian(Mixture):
    """The exact denoiser of N(mean, S^2). Its one token of features is its input, with `extra`."""

    def __init__(self, mean, extra=()):
        super().__init__(mean[None], S)
        self.extra = torch.tensor(extra)

    def forward(self, x, sigma, cond, features=None):
        if features is not None:
            features.append(torch.cat([x, self.extra.expand(len(x), -1)], dim=1)[:, None])
        return super().forward(x, sigma, cond)


class LinearHead(nn.Linear):
    taps = (0,)

    def __init__(self, slope, bias=0.0):
        super().__init__(len(slope), 1)
        self.weight.data, self.bias.data = slope[None].clone(), torch.tensor([bias])

    def forward(self, features):
        return super().forward(features[0][:, 0])


class Shift(Denoiser):
    """In one step it gives theta + S * noise."""

    def __init__(self, size):
        super().__init__()
        self.theta = nn.Parameter(torch.zeros(size))

    def forward(self, x, sigma, cond, features=None):
        return x - (self.theta + S * x)


def learner_of(module, lr=0.0):
    return Learner(module, torch.optim.SGD(module.parameters(), lr), World())


def batch_of(x):
    return Batch(x, Condition(len(x)), range(len(x)))


def rng_for(x, *key):
    return Rng(*key, rows=range(len(x)))


def dmd_solver(student, critic, teacher, rollout, path, guidance=1.0, gan_weight=0.0, **parts):
    critic = Learner(Critic(critic, False), None, World())
    return DMDSolver(
        student, critic, teacher, rollout, path, 1, guidance, gan_weight, 0.0, None, **parts
    )


def gradient_at(solver, x, rng=None):
    """Each sample's gradient, for a student that makes `x`."""
    x = x.clone().requires_grad_()
    made = Made(x)
    vars(made).update(vars(solver.rollout))
    loss = replace(solver, rollout=made).student_loss(batch_of(x), rng or rng_for(x))
    loss.total.backward()
    return x.grad, loss


@pytest.mark.parametrize(("sigma", "lowest"), [(0.2, 0.809), (0.5, 1.204), (0.9, 1.383)])
def test_the_head_learns_the_log_ratio_of_two_gaussians(sigma, lowest):
    def pairs(count):
        return Rolled.of(batch_of(1 + S * torch.randn(count, 1)), S * torch.randn(count, 1))

    head = FeatureHead(width=3, depth=1)
    optimizer = torch.optim.Adam(head.parameters(), 2e-3, fused=True)
    teacher = Gaussian(torch.zeros(1), extra=(3.0, -3.0))  # which a layer norm cannot remove
    judge = Discriminator(Learner(head, optimizer, World()), teacher, sigma, sigma)
    for step in range(80):
        judge.update([pairs(128)], Rng(step))
        optimizer.param_groups[0]["lr"] *= 0.96
    metrics = judge.update([pairs(6000)], Rng("test"))
    assert float(metrics["head_loss"]) == pytest.approx(lowest, abs=0.03)

    a = 1 - sigma
    y = a * torch.linspace(0, 1, 5)[:, None]  # from the fakes' mean to the data's
    logits = judge.logits(y, torch.full((5,), sigma), Condition(5))
    assert_close(logits, a * (y - a / 2) / variance(sigma), atol=0.25, rtol=0.15)
    best = (1 + math.erf(a / 2 / math.sqrt(2 * variance(sigma)))) / 2
    for third in THIRDS:
        assert float(metrics[f"head_accuracy_{third}_noise"]) == pytest.approx(best, abs=0.03)


def test_accuracy_is_reported_for_each_third_of_the_noise_levels():
    judge = Discriminator(learner_of(LinearHead(torch.ones(1))), Gaussian(torch.zeros(1)), 0.1, 0.7)
    ones = torch.ones(9000, 1)
    metrics = judge.update([Rolled.of(batch_of(ones / 4), -ones / 4)], Rng(0))
    for third, low in zip(THIRDS, (0.1, 0.3, 0.5), strict=True):
        sigma = torch.linspace(low, low + 0.2, 100)
        expected = torch.special.ndtr((1 - sigma) / 4 / sigma).mean()
        assert_close(metrics[f"head_accuracy_{third}_noise"], expected, atol=0.015, rtol=0)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_r1_perturbs_the_noised_real_sample(noise):
    slope, x = torch.tensor([3.0, -4.0]), torch.randn(8000, 2)
    plain = Discriminator(learner_of(LinearHead(slope)), Gaussian(torch.zeros(2)), 0.5, 0.5)
    batch = Rolled.of(batch_of(x), x - 1)
    loss = replace(plain, r1_weight=2.0, r1_noise=noise).loss(batch, rng_for(x))
    assert float(loss.terms["r1"]) / len(x) == pytest.approx(noise**2 * 25, rel=0.05, abs=1e-12)
    assert_close(loss.total, plain.loss(batch, rng_for(x)).total + 2 * loss.terms["r1"])


@pytest.mark.parametrize("gan_weight", [0.03, 0.2, 1.0, None], ids=lambda w: f"{w or 'ladd'}")
def test_real_data_pull_a_student_away_from_a_wrong_teacher(gan_weight):
    """The teacher's mean is 0 and the data's is mu. The student settles at a share of mu."""
    size, sigma, steps = 32, 0.5, 160
    mu, student = torch.full((size,), 0.2 / size**0.5), Shift(size)
    teacher, head = Gaussian(torch.zeros(size)), LinearHead(torch.zeros(size))
    judge = Discriminator(learner_of(head, lr=1.5), teacher, sigma, sigma)
    if gan_weight:
        exact = Gaussian(student.theta.data)  # which follows the student
        learner, path = (
            learner_of(student, 1 / (1 + 3 * gan_weight)),
            FlowPath("uniform", 1, 0.5, 0.5),
        )
        solver = dmd_solver(learner, exact, teacher, ONE_STEP, path, 1.0, gan_weight)
        solver.discriminator = judge
        solver.critic.update = lambda *_: Update({}, [])
        # DMD's normaliser is the mean distance from a sample to the teacher's estimate.
        gain = (1 - sigma) * S**2 / variance(sigma)
        distance = math.hypot((1 - gain * (1 - sigma)) * S, gain * sigma) * math.sqrt(2 / math.pi)
        pull = gan_weight * size * distance
        expected = pull / (2 + pull)
    else:
        solver, expected = LADDSolver(learner_of(student, 0.3), judge, ONE_STEP, None), 1.0

    def data():
        noise = S * torch.randn(256, size)
        return [batch_of(mu + torch.cat([noise, -noise]))]

    shares = []
    for step in range(steps):
        solver.step(iter(data, None), Rng(step))
        shares.append(float(student.theta.data @ mu / (mu @ mu)))
    assert sum(shares[40:]) / (steps - 40) == pytest.approx(expected, abs=0.05)


def test_each_terms_gradient_is_logged_and_the_students_loss_leaves_the_head_alone():
    x, slope, sigma = torch.randn(6, 4), torch.randn(4), 0.25
    teacher, head = Gaussian(torch.zeros(4)), learner_of(LinearHead(slope / 1e3))
    critic, path = Gaussian(torch.ones(4)), FlowPath(sigma_min=0.1)
    plain = dmd_solver(learner_of(Shift(4)), critic, teacher, ONE_STEP, path)
    judge = Discriminator(head, teacher, sigma, sigma)
    dmd, _ = gradient_at(plain, x)
    both, loss = gradient_at(replace(plain, gan_weight=300.0, discriminator=judge), x)
    gan = -0.3 * (1 - sigma) * slope / 2  # so small a logit has a sigmoid of one half
    assert_close(both - dmd, gan.expand_as(x), rtol=0.01, atol=1e-5)
    assert_close(loss.terms["dmd_gradient"], dmd.norm(dim=1).sum())
    assert_close(loss.terms["gan_gradient"], len(x) * gan.norm(), rtol=0.01, atol=0)
    assert all(p.grad is None and p.requires_grad for p in head.module.parameters())


@pytest.mark.parametrize("length", [1, 3, 4, 7, 16, 1001])
def test_one_head_reads_any_number_of_tokens(length):
    tokens = torch.randn(2, length, 8)
    assert_close(span_means(tokens, 4), F.adaptive_avg_pool1d(tokens.mT, 4).mT)
    head = FeatureHead(width=8, depth=2)
    assert head([tokens] * 2).shape == (2, 2)
    assert length == 1 or not head([tokens.flip(1)] * 2).allclose(head([tokens] * 2))


def test_only_the_tapped_blocks_features_are_kept():
    def model(x, sigma, cond, features):
        for block in range(30):
            features.append(x + block)
        assert sum(each.numel() for each in features) == 3
        return x

    taps = FeatureHead(width=8, depth=30).taps
    assert tapped_features(model, taps, torch.zeros(()), None, None) == [9, 19, 29]


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("reverse_kl", lambda r: -r.log()),
        ("forward_kl", lambda r: r * r.log()),
        ("jensen_shannon", lambda r: r * r.log() - (r + 1) * ((r + 1) / 2).log()),
        ("squared_hellinger", lambda r: 2 * (r.sqrt() - 1) ** 2),
        ("jeffreys", lambda r: (r - 1) * r.log()),
    ],
)
def test_a_divergences_mean_weight_is_its_slope_in_the_fakes_mean(name, f):
    """Real is N(1, 1) and fake N(m, 1). At m = 0 their scores differ by 1."""
    y = torch.linspace(-12, 12, 4801, dtype=torch.float64)
    m = torch.zeros((), dtype=torch.float64, requires_grad=True)
    real, fake = (torch.distributions.Normal(mean, 1.0).log_prob(y).exp() for mean in (1.0, m))
    (slope,) = torch.autograd.grad(torch.trapezoid(fake * f(real / fake), y), m)
    mean = torch.trapezoid(fake.detach() * WEIGHTS[name]((y - 0.5).exp()), y)
    assert_close(mean, -slope, rtol=1e-5, atol=0)
    assert name != "jensen_shannon" or round(float(mean), 3) == 0.398


class ConstantNoise(Rng):
    def normal(self, *shape):
        return torch.full((len(self.rows), *shape), 0.3)


def test_f_distill_weights_each_sample_by_the_ratio_at_its_own_noised_point():
    x, sigma, a = torch.linspace(-3, 4, 15)[:, None], 0.25, 0.75
    teacher, path = Gaussian(torch.ones(1)), FlowPath(sigma_min=sigma, sigma_max=sigma)
    plain = dmd_solver(learner_of(Shift(1)), Gaussian(torch.zeros(1)), teacher, ONE_STEP, path)
    exact = LinearHead(torch.tensor([a / variance(sigma)]), -(a**2) / 2 / variance(sigma))

    def weights(sigma_max):
        judge = Discriminator(learner_of(exact), teacher, 0.0, sigma_max)
        divergence = DivergenceWeights("forward_kl", CPU, World().sum_)
        solvers = replace(plain, discriminator=judge, divergence=divergence), plain
        return torch.div(*(gradient_at(s, x, ConstantNoise(rows=range(15)))[0] for s in solvers))

    real, fake = (torch.distributions.Normal(mean, variance(sigma) ** 0.5) for mean in (a, 0.0))
    y = a * x + sigma * 0.3
    ratio = (real.log_prob(y) - fake.log_prob(y)).exp().clamp(*RATIO_RANGE)
    assert_close(weights(sigma_max=0.5), ratio, rtol=1e-4, atol=0)
    assert_close(weights(sigma_max=0.2), torch.ones_like(x))  # a level that the head never sees


def test_f_distills_running_means_remove_a_heads_bias_at_each_level():
    weigh = DivergenceWeights("jensen_shannon", CPU, World().sum_)
    ratios = torch.tensor([0.5, 1.5, 0.5, 1.5])
    logits, sigma = (
        (ratios * torch.tensor([3, 3, 0.5, 0.5])).log(),
        torch.tensor([0.15, 0.15, 1, 1]),
    )
    for _ in range(80):  # one sample at a time, as with accumulation
        found = torch.cat(
            [weigh(*pair) for pair in zip(logits[:, None], sigma[:, None], strict=True)]
        )
        weigh.end_update()
    h = ratios / (1 + ratios)
    assert_close(found, h / h.mean(), rtol=1e-3, atol=0)


class Conditional(Denoiser):
    """The exact denoiser of N(1, S^2) for the label 0, and of N(0.4, S^2) for no label."""

    num_classes = 1

    def forward(self, x, sigma, cond, features=None):
        own, none = (Gaussian(torch.tensor([mean]))(x, sigma, cond) for mean in (1.0, 0.4))
        return torch.where(cond["label"][:, None] == 0, own, none)


class AlwaysAt(FlowPath):
    def sigma(self, rng):
        return torch.full((len(rng.rows),), self.sigma_max)


def decoupled_gradient(mean, level, rng, decoupled=True):
    x = (mean + S * torch.linspace(-2, 2, 8)[:, None]).requires_grad_()
    rollout = Made(x)
    vars(rollout).update(vars(Rollout(FewStepSampler("ode", (level,)), "simulate", True)))
    critic, path = Gaussian(torch.tensor([mean])), AlwaysAt(sigma_max=0.8)
    solver = dmd_solver(
        learner_of(Shift(1)), critic, Conditional(), rollout, path, 3.0, decoupled=decoupled
    )
    batch = Batch(x, Condition(label=torch.zeros(8, dtype=torch.int64)), range(8))
    return torch.autograd.grad(solver.student_loss(batch, rng(rows=range(8))).total, x)[0]


def test_decoupled_dmd_is_dmd2_where_its_two_noised_points_are_one():
    ours, plain = (decoupled_gradient(0.2, 1.0, ConstantNoise, each) for each in (True, False))
    assert_close(ours, plain)


def test_decoupled_dmd_settles_where_the_lower_level_weakens_the_guidance():
    first, second = (sigma**2 / variance(sigma) for sigma in (0.8, 0.8 * 0.5))
    settled = 1 + (3 - 1) * (1 - 0.4) * second / first
    assert decoupled_gradient(settled, 0.5, Rng).abs().max() < 1e-4
    assert (decoupled_gradient(settled + 0.05, 0.5, Rng) > 0.01).all()
    assert (decoupled_gradient(settled, 0.5, Rng, decoupled=False) < -0.01).all()


def test_decoupled_dmd_guides_below_the_step_that_made_the_sample():
    student, teacher, levels, exits = Shift(1), Conditional(), {}, set()
    for name, model in (("student", student), ("guided", teacher)):
        model.register_forward_hook(
            lambda _, inputs, out, name=name: levels.update({(name, len(out)): inputs[1]})
        )
    rollout = Rollout(FewStepSampler("ode", (1.0, 0.6, 0.2)), "simulate")
    solver = dmd_solver(
        learner_of(student), teacher, teacher, rollout, FlowPath(), 3.0, decoupled=True
    )
    batch = Batch(
        torch.zeros(200, 1), Condition(label=torch.zeros(200, dtype=torch.int64)), range(200)
    )
    for step in range(10):
        solver.student_loss(batch, Rng(step, rows=batch.rows))
        exits.add(made_at := float(levels["student", 200][0]))
        assert 0.9 * made_at < levels["guided", 400].max() < made_at
        assert levels["guided", 200].max() > 0.9  # the distribution term has the whole range
    assert len(exits) == 3
