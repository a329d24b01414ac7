import pytest
import torch
from exact import Mixture
from scipy import special, stats

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.config.compose import compose
from stillhouse.data.batch import Batch
from stillhouse.models import empty_model
from stillhouse.sampling.guidance import guided
from stillhouse.sampling.path import FlowPath
from stillhouse.sampling.rollout import Rollout
from stillhouse.sampling.samplers import FewStepSampler, FlowSampler

GAUSSIAN = Mixture([[2.0]], 0.5)


def rng(count=64):
    return Rng(0, rows=range(count))


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("heun", 2)])
@pytest.mark.parametrize("shift", [1.0, 3.0])
def test_samplers_reach_the_exact_flow_at_their_order(method, order, shift):
    exact = 2 + 0.5 * rng().normal(1)
    errors = [
        (FlowSampler(method, steps, shift, 1)(GAUSSIAN, (1,), Condition(64), rng()) - exact)
        .abs()
        .max()
        for steps in (64, 128)
    ]
    assert errors[1] < 0.05**order
    assert errors[0] / errors[1] == pytest.approx(2**order, rel=0.15)


@pytest.mark.parametrize(
    ("times", "inverse"), [("uniform", lambda u: u), ("logit_normal", special.logit)]
)
def test_noise_levels_have_their_distribution(times, inverse):
    sigma = FlowPath(times, shift=3).sigma(rng(4000)).double()
    u = sigma / (3 - 2 * sigma)
    assert (
        stats.kstest(inverse(u.numpy()), "uniform" if times == "uniform" else "norm").pvalue > 0.01
    )
    clamped = FlowPath(times, 3, 0.3, 0.9).sigma(rng(4000))
    assert torch.equal(clamped, sigma.float().clamp(0.3, 0.9))


def test_the_true_velocity_denoises_to_the_data():
    data = torch.randn(64, 2, 3)
    point = FlowPath().sample(data, rng())
    torch.testing.assert_close(point.denoise(point.velocity), data)


def test_warped_steps_match_the_published_lists():
    for shift, expected in [(5, [1, 0.9375, 0.8333, 0.625]), (8, [1, 0.96, 0.8889, 0.7273])]:
        argv = ["solver=dmd", "dmd.steps=1000,750,500,250", f"dmd.shift={shift}"]
        assert compose([*argv, "dmd.warp=true"]).cfg.dmd.sigmas == pytest.approx(expected, abs=1e-4)
        assert compose(argv).cfg.dmd.sigmas == (1, 0.75, 0.5, 0.25)


def test_the_ode_variant_is_euler():
    few, cond = FewStepSampler("ode", (1, 0.75, 0.5, 0.25)), Condition(64)
    euler = FlowSampler("euler", 4, 1, 1)
    torch.testing.assert_close(few(GAUSSIAN, (1,), cond, rng()), euler(GAUSSIAN, (1,), cond, rng()))


def test_the_stochastic_variant_has_the_variance_of_fresh_noise():
    # The first jump gives the mean. The second multiplies noise of 0.5 by 0.5 * 0.25 / 0.3125.
    x = FewStepSampler("stochastic", (1, 0.5))(GAUSSIAN, (1,), Condition(8000), rng(8000))
    assert (x.mean(), x.std()) == pytest.approx((2, 0.2), abs=0.01)


def test_a_data_latent_rollout_starts_from_the_data():
    batch = Batch(torch.full((8000, 1), 7.0), Condition(8000), range(8000))
    sampler = FewStepSampler("stochastic", (0.5,))
    x = Rollout(sampler, "data_latent")(GAUSSIAN, batch, rng(8000))
    assert x.mean() == pytest.approx(2 + 0.4 * (3.5 - 1), abs=0.01)


def test_guidance_is_one_batched_pass_of_the_formula():
    sizes = {"channels": 1, "image_size": [4, 6], "num_classes": 3}
    model = empty_model("dit", sizes | {"patch": 2, "width": 8, "depth": 1, "heads": 2})
    for parameter in model.to_empty(device="cpu").parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    x, sigma, cond = torch.randn(3, 1, 4, 6), torch.rand(3), Condition(label=torch.arange(3))
    none = Condition(label=torch.full((3,), 3))
    with_cond, without, calls = model(x, sigma, cond), model(x, sigma, none), []
    model.register_forward_hook(lambda _, inputs, out: calls.append(len(out)))
    torch.testing.assert_close(
        guided(model, x, sigma, cond, 4), without + 4 * (with_cond - without)
    )
    assert torch.equal(guided(model, x, sigma, cond, 1), with_cond) and calls == [6, 3]
