"""DMD2 on distributions with known answers, and the work that one step does."""

import math
from collections import Counter

import pytest
import torch
from exact import Mixture
from support import solver_arguments
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.data.batch import Batch
from stillhouse.engine.learner import Learner
from stillhouse.engine.solver import Preparing, Stage
from stillhouse.engine.world import World
from stillhouse.losses import gan
from stillhouse.models.base import Denoiser
from stillhouse.models.critic import Critic
from stillhouse.optim.schedules import Cosine, Schedule
from stillhouse.sampling.path import FlowPath
from stillhouse.sampling.rollout import Rollout
from stillhouse.sampling.samplers import FewStepSampler
from stillhouse.solvers.dmd import DMDSolver

ONE_STEP = FewStepSampler("stochastic", (1.0,))


def solver_of(student, critic, teacher, path):
    rollout = Rollout(ONE_STEP, "simulate")
    return DMDSolver(student, critic, teacher, rollout, path, 1, 1.0, 0.0, 0.0, None)


def empty_batch(count, size):
    return Batch(torch.zeros(count, size), Condition(count), range(count))


class Affine(Denoiser):
    """In one step it gives mean + deviation * noise."""

    def __init__(self, mean, deviation, size):
        super().__init__()
        self.shape = (size,)
        self.mean, self.deviation = (nn.Parameter(torch.tensor(v)) for v in (mean, deviation))

    def forward(self, x, sigma, cond, features=None):
        return x - (self.mean + self.deviation * x)


@pytest.mark.parametrize("sigma", [0.2, 0.5, 0.9])
@pytest.mark.parametrize(("mean", "deviation"), [(1.5, 0.4), (-1.0, 1.6), (0.5, 0.8)])
def test_the_gradient_between_two_gaussians_is_that_of_their_kl(sigma, mean, deviation):
    size, real_mean, real_deviation = 4000, 0.5, 0.8  # so wide that the normaliser is a constant
    student = Affine(mean, deviation, size)
    solver = solver_of(
        Learner(student, None, World()),
        Learner(Critic(Mixture([[mean] * size], deviation), False), None, World()),
        Mixture([[real_mean] * size], real_deviation),
        FlowPath(sigma_min=sigma, sigma_max=sigma),
    )
    loss = solver.student_loss(empty_batch(256, size), Rng(0, rows=range(256)))
    found = torch.autograd.grad(loss.total / loss.count, [student.mean, student.deviation])

    a = 1 - sigma
    fake = torch.distributions.Normal(
        a * student.mean, ((a * student.deviation) ** 2 + sigma**2) ** 0.5
    )
    real = torch.distributions.Normal(a * real_mean, math.hypot(a * real_deviation, sigma))
    kl = torch.autograd.grad(
        torch.distributions.kl_divergence(fake, real), [student.mean, student.deviation]
    )
    # x minus the teacher's estimate is Gaussian, so the normaliser is a folded normal's mean.
    gain = a * real_deviation**2 / float(real.variance)
    m, s = (1 - gain * a) * (mean - real_mean), math.hypot((1 - gain * a) * deviation, gain * sigma)
    normaliser = s * math.sqrt(2 / math.pi) * math.exp(-(m**2) / (2 * s**2))
    normaliser += m * math.erf(m / (s * math.sqrt(2)))
    expected = torch.stack(kl) * (sigma / a) ** 2 / normaliser
    torch.testing.assert_close(torch.stack(found), expected, rtol=0.02, atol=3e-3)


class MLP(Denoiser):
    shape = (2,)

    def __init__(self):
        super().__init__()
        layers = [nn.Linear(3, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU()]
        self.net = nn.Sequential(*layers, nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2))

    def forward(self, x, sigma, cond, features=None):
        return self.net(torch.cat([x, 4 * sigma[:, None] - 2], dim=1))


@pytest.mark.slow
def test_a_student_of_an_exact_mixture_covers_every_mode():
    angles = torch.arange(6) * math.tau / 6
    means, updates = 2 * torch.stack([angles.cos(), angles.sin()], dim=1), 3000

    def learner(module, lr):
        optimizer = torch.optim.Adam(module.parameters(), lr, (0.0, 0.99), fused=True)
        return Learner(module, optimizer, World(), Schedule(optimizer, Cosine(0, 0, 1), updates))

    def shares():
        x = ONE_STEP(solver.student.module, (2,), Condition(6000), Rng(1, rows=range(6000)))
        return (torch.cdist(x, means) < 0.6).float().mean(dim=0)  # within three deviations

    path = FlowPath(sigma_min=0.02, sigma_max=0.98)
    solver = solver_of(
        learner(MLP(), 4e-3), learner(Critic(MLP(), False), 8e-3), Mixture(means, 0.2), path
    )
    assert shares().sum() < 0.4
    data = iter(lambda: [empty_batch(256, 2)], None)
    for step in range(updates):
        solver.step(data, Rng(0, step))
    assert shares().sum() > 0.85
    assert shares().min() > 0.1 and shares().max() < 0.23


def test_gan_losses_are_cross_entropies():
    real, fake, bce = torch.randn(9), torch.randn(9), nn.BCEWithLogitsLoss()
    torch.testing.assert_close(gan.generator_loss(fake), bce(fake, torch.ones(9)))
    expected = bce(real, torch.ones(9)) + bce(fake, torch.zeros(9))
    torch.testing.assert_close(gan.discriminator_loss(real, fake), expected)


def built(argv):
    return assemble(compose(argv).cfg, World(), "test")


@pytest.mark.parametrize("rollout", ["simulate", "data_latent"])
def test_a_step_makes_no_spare_pass(teacher, rollout):
    parts = built([*solver_arguments("dmd", teacher), "dmd.gan.weight=0", f"dmd.rollout={rollout}"])
    solver, calls = parts.solver, []
    roles = {"student": solver.student.module, "critic": solver.critic.module.denoiser}
    for role, module in (roles | {"teacher": solver.teacher}).items():
        module.register_forward_hook(
            lambda _, inputs, out, role=role: calls.append((role, len(out), out.requires_grad))
        )
    exits = set()
    for step in range(12):
        calls.clear()
        solver.step(parts.data, Rng(step))
        k, due = Rng(step).fork("student").shared_index(3), step % 3 == 0
        exits.add(k)
        expected = Counter({("student", 32, False): k * (rollout == "simulate")})
        expected.update([("student", 32, due), ("critic", 32, True)])
        expected.update([("teacher", 64, False), ("critic", 32, False)] * due)
        assert Counter(calls) == +expected
    assert exits == {0, 1, 2}
    assert (solver.student.updates, solver.student.ema.steps, solver.critic.updates) == (4, 4, 12)
    assert all(parameter.grad is None for parameter in solver.teacher.parameters())


@pytest.mark.parametrize(("mode", "trained"), [("simulate", {0.25}), ("data_latent", {1, 0.25})])
def test_last_step_only_applies_to_simulated_rollouts(mode, trained):
    student, levels = Affine(0.0, 1.0, 1), set()
    student.register_forward_hook(
        lambda _, inputs, out: levels.add(float(inputs[1])) if out.requires_grad else None
    )
    rollout = Rollout(FewStepSampler("ode", (1.0, 0.25)), mode, last_step_only=True)
    for step in range(12):
        rollout(student, empty_batch(1, 1), Rng(step, rows=range(1)))
    assert levels == trained


def test_the_gan_term_alone_moves_the_student(teacher):
    """At first the critic is the teacher, so without guidance the DMD gradient is zero."""
    norms = []
    for weight in (0, 0.1, 0.2):
        parts = built(
            [*solver_arguments("dmd", teacher), "dmd.guidance=1", f"dmd.gan.weight={weight}"]
        )
        critic, gradients = parts.solver.critic, []
        critic.parameters["denoiser.positions"].register_hook(gradients.append)
        norms.append(float(parts.solver.step(parts.data, Rng(0))["student_grad_norm"]))
        assert len(gradients) == 1  # from its own loss, and none from the student's
    assert norms[0] == 0 and norms[1] > 0 and norms[2] == pytest.approx(2 * norms[1], rel=0.01)


def test_the_gan_head_learns_to_tell_real_from_fake(teacher):
    easy = ["dmd.steps=[1000]", "optim.lr=0", "dmd.sigma_max=0.2", "dmd.critic_optim.lr=3e-3"]
    parts = built([*solver_arguments("dmd", teacher), "schedule.lr_scheduler=null", *easy])
    losses = [parts.solver.step(parts.data, Rng(i))["gan"] for i in range(100)]
    assert losses[0] == pytest.approx(2 * math.log(2), abs=0.02)
    assert sum(losses[-20:]) / 20 < 0.7


def test_no_step_reads_a_value_from_the_device(args, monkeypatch):
    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    parts, seen = built(args), set()
    if isinstance(parts.solver, Preparing):
        with torch.no_grad():
            parts.solver.prepare(Stage("prepare", Rng(0), World()))
    parts.solver.step(parts.data, Rng(9))  # the first may start codebooks, and make filters
    batches = next(parts.data)  # which is read on the CPU
    monkeypatch.setattr(type(parts.data), "__next__", lambda _: batches)
    with Spy():
        for step in range(4):
            parts.solver.step(parts.data, Rng(step))
    assert "_fused_adamw_" in seen
    assert not seen & {"_local_scalar_dense", "item", "nonzero", "is_nonzero", "equal"}
