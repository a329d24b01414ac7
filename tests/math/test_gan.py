"""Adversarial losses, and which of real and fake each solver gives them, against closed forms."""

import pytest
import torch
import torch.nn.functional as F
from exact import Made
from torch import nn
from torch.testing import assert_close

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.data.batch import Batch
from stillhouse.engine.learner import Learner
from stillhouse.engine.world import World
from stillhouse.losses.adversarial import Criteria
from stillhouse.losses.balancer import Balancer
from stillhouse.models.audio.adversaries import Adversary, Verdict
from stillhouse.models.audio.codec import Reconstruction
from stillhouse.models.base import Denoiser
from stillhouse.sampling.path import FlowPath
from stillhouse.solvers.compression import AdversarialLoss, Coded, CompressionSolver
from stillhouse.solvers.dmd import DMDSolver, Rolled

ROWS, SIGMA, NOISE = range(4), 0.25, 0.5


def batch_of(x):
    return Batch(x, Condition(len(x)), ROWS)


def learner_of(module, lr=0.0):
    return Learner(module, torch.optim.SGD(module.parameters(), lr), World())


def dmd_solver(fake, gan_weight, gan_critic_weight):
    """Its student makes `fake`, and its critic denoises as its teacher does."""
    return DMDSolver(
        student=Learner(Doubling(), None, World()),
        critic=learner_of(LinearCritic()),
        teacher=Doubling(),
        rollout=Made(fake),
        path=FlowPath(sigma_min=SIGMA, sigma_max=SIGMA),
        interval=1,
        guidance=1.0,
        gan_weight=gan_weight,
        gan_critic_weight=gan_critic_weight,
        comparison=None,
    )


def adversarial_loss():
    return AdversarialLoss(learner_of(LinearAdversary()), Criteria("mse", "l1", True))


def compression_solver(codec, losses, weights, penalty_weight):
    return CompressionSolver(
        codec=learner_of(codec, lr=1.0),
        losses=losses,
        adversaries={"a": adversarial_loss()},
        adversary_every=1,
        balancer=Balancer(weights, balance_grads=False),
        codebook_rule=None,
        quantizer_dropout=False,
        penalty_weight=penalty_weight,
        evaluator=None,
    )


class ConstantNoise(Rng):
    def normal(self, *shape):
        return torch.full((len(self.rows), *shape), NOISE)


class Doubling(Denoiser):
    def forward(self, x, sigma, cond, features=None):
        return 2 * x


class LinearCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.tensor(1.5))

    def forward(self, x, sigma, cond):
        return 2 * x, self.slope * x.sum(dim=1)


class LinearAdversary(Adversary):
    def __init__(self):
        super().__init__([])
        self.slope = nn.Parameter(torch.tensor(1.5))

    def forward(self, wav):
        return Verdict([self.slope * wav], [[3 * wav]])


class GainCodec(nn.Module):
    num_codebooks = 1

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.6))

    def forward(self, wav, codebooks):
        return Reconstruction(self.gain * wav, wav, self.gain**2)


def noised(x):
    return (1 - SIGMA) * x + SIGMA * NOISE


def cross_entropy(logits, is_real):
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, is_real))


def assert_same_loss(loss, expected, source):
    pair = loss.total / loss.count, expected
    assert_close(*pair)
    assert_close(*(torch.autograd.grad(each, source) for each in pair))


def test_the_dmd_student_wants_its_noised_samples_called_real():
    fake = torch.randn(4, 3, requires_grad=True)
    solver = dmd_solver(fake, gan_weight=0.3, gan_critic_weight=0.7)
    loss = solver.student_loss(batch_of(torch.randn(4, 3)), ConstantNoise(rows=ROWS))
    assert_same_loss(loss, 0.3 * cross_entropy(1.5 * noised(fake).sum(dim=1), True), fake)
    assert loss.output.fake.equal(fake) and not loss.output.fake.requires_grad


@pytest.mark.parametrize("gan_weight", [0.0, 0.3])
def test_the_dmd_critic_denoises_the_students_samples_and_calls_the_data_real(gan_weight):
    real, fake = torch.randn(4, 3) + 1, torch.randn(4, 3) - 1
    solver = dmd_solver(fake, gan_weight, gan_critic_weight=0.7 if gan_weight else 0.0)
    loss = solver.critic_loss(Rolled.of(batch_of(real), fake), ConstantNoise(rows=ROWS))
    denoising = (2 * noised(fake) - (NOISE - fake)).square().mean()
    if not gan_weight:
        assert_close(loss.total / loss.count, denoising)
        return
    slope = solver.critic.module.slope
    on_real, on_fake = (slope * noised(x).sum(dim=1) for x in (real, fake))
    telling = cross_entropy(on_real, True) + cross_entropy(on_fake, False)
    assert_same_loss(loss, denoising + 0.7 * telling, slope)


@pytest.mark.parametrize(
    ("name", "generator", "adversary"),
    [
        ("hinge", -0.25, 0.5 + 1.25),
        ("hinge2", 0.75, 0.5 + 1.25),
        ("mse", 0.75**2, 0.5**2 + 0.25**2),
    ],
)
def test_a_codecs_criteria_on_logits_with_no_symmetry(name, generator, adversary):
    real, fake = (Verdict([torch.tensor([logit])], []) for logit in (0.5, 0.25))
    criteria = Criteria(name, "l1", True)
    assert (criteria.generator(fake), criteria.adversary(real, fake)) == (generator, adversary)


@pytest.mark.parametrize(("name", "distance"), [("l1", F.l1_loss), ("l2", F.mse_loss)])
def test_feature_matching_pulls_the_fakes_features_to_the_real_ones(name, distance):
    real = [torch.randn(2, size) for size in (3, 5)]
    fake = [torch.randn(2, size, requires_grad=True) for size in (3, 5)]
    found = Criteria("hinge", name, True).features(Verdict([], [real]), Verdict([], [fake]))
    expected = sum(map(distance, fake, real)) / 2
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each, fake) for each in (found, expected)))


def test_a_codecs_adversary_calls_the_original_real_and_leaves_the_codec_alone():
    batch, fake = batch_of(torch.randn(4, 1, 8)), torch.randn(4, 1, 8, requires_grad=True)
    each, out = adversarial_loss(), Reconstruction(fake, None, None)
    loss = each.adversary_loss(Coded(batch.x, batch.cond, batch.rows, out), Rng())
    assert torch.autograd.grad(loss.total, fake, retain_graph=True, allow_unused=True) == (None,)
    slope = each.learner.module.slope
    expected = (slope * batch.x - 1).square().mean() + (slope * fake).square().mean()
    assert_same_loss(loss, expected, slope)


def test_without_balancing_a_codec_descends_the_weighted_sum_of_its_losses():
    def lopsided(estimate, target):
        return (estimate - 2 * target).square().mean()

    x, codec = torch.randn(4, 1, 8), GainCodec()
    gain = codec.gain.detach().clone().requires_grad_()
    weights = {"own": 0.5, "adv_a": 2.0, "feat_a": 3.0}
    terms = {
        "own": lopsided(gain * x, x),
        "adv_a": (1.5 * gain * x - 1).square().mean(),
        "feat_a": (3 * gain * x - 3 * x).abs().mean(),
    }
    total = sum(weights[name] * term for name, term in terms.items()) + 0.25 * gain**2
    solver = compression_solver(codec, {"own": lopsided}, weights, penalty_weight=0.25)
    metrics = solver.step(iter([[batch_of(x)]]), Rng())
    assert_close({name: metrics[name] for name in (*terms, "loss")}, terms | {"loss": total})
    assert_close(gain - codec.gain, torch.autograd.grad(total, gain)[0])
