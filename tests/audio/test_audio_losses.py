"""Losses, criteria and the balancer, against other libraries and closed forms."""

import numpy as np
import pytest
import scipy.signal
import torch
from transformers.audio_utils import mel_filter_bank

from stillhouse.base.errors import UserError
from stillhouse.builders import get_adversarial_losses, get_adversary, get_balancer, get_loss
from stillhouse.losses.adversarial import Criteria
from stillhouse.models.audio.adversaries import Verdict

RATE = {"sample_rate": 24_000}
pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


@pytest.fixture
def pair():
    target = 0.1 * torch.randn(2, 1, 5001)
    return target + 0.05 * torch.randn_like(target), target


def scipy_power(x, n_fft, hop, length):
    window = np.pad(scipy.signal.get_window("hann", length), (n_fft - length) // 2)
    z = scipy.signal.stft(x, 1, window, n_fft, n_fft - hop, boundary=None, padded=True)[2]
    return np.abs(z * window.sum()) ** 2


def mel_power(wav, size, normalized):
    rows = np.pad(wav[:, 0].double().numpy(), [(0, 0), [3 * size // 8] * 2], "reflect")
    bank = mel_filter_bank(size // 2 + 1, 64, 64, 12_000, 24_000, mel_scale="htk").T
    power = scipy_power(rows, size, size // 4, size) / (3 * size / 8 if normalized else 1)
    return bank[bank.any(axis=1)] @ power


def test_mel(pair):
    a, b = (np.log10(1e-5 + mel_power(x, 1024, False)) for x in pair)
    assert get_loss("mel", RATE)(*pair) == pytest.approx(np.abs(a - b).mean(), rel=1e-4)


@pytest.mark.parametrize("alphas", [False, True])
def test_msspec_leaves_out_empty_bands(pair, alphas):
    total, weight = 0, 0
    for size in (64, 128, 256, 512, 1024):
        a, b = (mel_power(x, size, True) for x in pair)
        assert size != 64 or a.shape[1] == 64 - 21
        alpha = (size - 1) ** 0.5 if alphas else 1
        total += np.abs(a - b).mean() + alpha * np.square(np.log10((1e-5 + a) / (1e-5 + b))).mean()
        weight += alpha + 1
    loss = get_loss("msspec", {"msspec": RATE | {"alphas": alphas}})
    assert loss(*pair) == pytest.approx(total / weight, rel=1e-4)


def test_mrstft(pair):
    terms = []
    for n_fft, hop, length in [(1024, 120, 600), (2048, 240, 1200), (512, 50, 240)]:
        rows = (np.pad(x[:, 0].numpy(), [(0, 0), [n_fft // 2] * 2], "reflect") for x in pair)
        powers = (scipy_power(x, n_fft, hop, length)[..., : 5001 // hop + 1] for x in rows)
        a, b = (np.sqrt(np.maximum(power, 1e-7)) for power in powers)
        terms.append(np.linalg.norm(a - b) / np.linalg.norm(b) + np.abs(np.log(a / b)).mean())
    assert get_loss("mrstft")(*pair) == pytest.approx(np.mean(terms) / 2, rel=1e-4)
    assert get_loss("mrstft")(*(x.to("meta") for x in pair)).is_meta  # and not summed on the CPU


@pytest.mark.parametrize("segment", [None, 0.01])
def test_sisnr_of_orthogonal_tones(segment):
    angle = 2 * torch.pi * torch.arange(24_000.0)[None, None] / 24
    loss = get_loss("sisnr", RATE | {"sisnr": {"segment": segment}})
    assert loss(3 * (angle.sin() + 0.1 * angle.cos()), angle.sin()) == pytest.approx(-20, abs=0.01)


@pytest.mark.parametrize("name", ["l1", "l2", "mel", "mrstft", "msspec", "sisnr"])
@pytest.mark.parametrize("length", [1, 50, 3000])
def test_silence_and_brief_clips_have_finite_gradients(name, length):
    estimate = torch.zeros(2, 2, length, requires_grad=True)
    (loss := get_loss(name, RATE)(estimate, torch.zeros(2, 2, length))).backward()
    assert loss.isfinite() and estimate.grad.isfinite().all()


def test_mistakes_are_named():
    for call, named in [
        (lambda: get_loss("msspek"), "Did you mean 'msspec'"),
        (lambda: get_loss("mel"), "mel.sample_rate"),
        (lambda: get_loss("mel", RATE | {"mel": {"n_mel": 3}}), "Did you mean 'mel.n_mels'"),
        (lambda: get_adversary("mdp"), "Unknown adversary"),
        (lambda: get_balancer({"l1": 0}), "a weight above 0"),
    ]:
        with pytest.raises(UserError, match=named):
            call()


@pytest.mark.parametrize(
    ("name", "generator", "adversary"), [("hinge", -0.5, 2), ("hinge2", 1, 2), ("mse", 2.5, 3.5)]
)
def test_criteria(name, generator, adversary):
    real = Verdict([torch.tensor([0.0, 2.0])] * 2, [[torch.zeros(3), torch.zeros(1)]] * 2)
    fake = Verdict([torch.tensor([-1.0, 2.0])] * 2, [[torch.ones(3), torch.full((1,), 3.0)]] * 2)
    mean, total = Criteria(name, "l1", True), Criteria(name, "l2", False)
    assert (mean.generator(fake), mean.adversary(real, fake)) == (generator, adversary)
    assert total.adversary(real, fake) == 2 * adversary
    assert (mean.features(real, fake), total.features(real, fake)) == (2, 10)


def test_a_power_compresses_the_adversarys_magnitudes_and_keeps_their_phases():
    wav = torch.randn(2, 1, 1000)
    (plain,), (compressed,) = (
        get_adversary("msstftd", {"msstftd": {"n_ffts": [128], "power": power}}).views(wav)
        for power in (1, 0.3)
    )
    z = torch.complex(*plain.unbind(1))
    expected = torch.polar(z.abs() ** 0.3, z.angle())
    loud = z.abs() > 0.01  # of the others, an epsilon keeps the gradient finite
    torch.testing.assert_close(torch.complex(*compressed.unbind(1))[loud], expected[loud])


def test_the_published_adversaries_have_their_shapes():
    wav = torch.randn(1, 2, 4096)
    stft, scales, periods = (
        get_adversary(n, {"channels": 2})(wav) for n in ("msstftd", "msd", "mpd")
    )
    assert [len(each) for each in stft.features] == [5] * 5 and stft.logits[0].shape == (
        1,
        1,
        13,
        65,
    )
    assert [each[0].shape[-1] for each in scales.features] == [4096, 2049, 1025]  # really pooled
    assert [x.shape[1] for x in scales.features[0]] == [16, 64, 256, 1024, 1024, 1024, 1]
    assert [x.shape[1] for x in periods.features[0]] == [32, 128, 512, 1024, 1024, 1]
    assert [x.shape[-1] for x in periods.logits] == [2, 3, 5, 7, 11]
    own = (
        get_adversary("mpd", {"mpd": {"kernel_size": 3, "filter_scales": 2}}).networks[0].layers[1]
    )
    assert own.weight.shape == (32, 16, 3, 1)


def test_each_adversary_has_its_own_optimizer(pair):
    cfg = {
        "adversarial": {"adversaries": ["msstftd", "mpd"]},
        "optim": {"lr": 0.5},
        "device": "cpu",
    }
    losses = get_adversarial_losses(cfg | {"mpd": {"max_filters": 8}})
    first, second = (each.learner.optimizer for each in losses.values())
    assert first is not second and first.defaults["lr"] == 0.5
    estimate = pair[0].requires_grad_()
    sum(losses["mpd"](estimate, pair[1])).backward()
    assert estimate.grad.any() and all(
        p.grad is None for p in losses["mpd"].learner.module.parameters()
    )


def balanced(balancer, scale=1.0):
    """Two losses whose gradients are along different axes, and of very different sizes."""
    x = torch.zeros(4, 2, requires_grad=True)
    losses = {"a": 1e3 * scale * x[:, 0].sum(), "b": 1e-3 * x[:, 1].sum(), "off": x.sum()}
    return balancer.backward(losses, x), x.grad[0].tolist()


def test_the_balancer_gives_each_loss_its_weights_share():
    weights = {"a": 1, "b": 3, "off": 0}
    balancer = get_balancer(weights, {"total_norm": 2, "ema_decay": 0.5})
    shares, gradient = balanced(balancer)
    assert gradient == pytest.approx([0.5, 1.5]) and shares["b"] == pytest.approx(0.75)
    balanced(balancer, torch.nan)  # which must leave no trace
    assert balanced(balancer, 4)[1] == pytest.approx([0.5 * 4 / ((0.5 + 4) / 1.5), 1.5])
    assert balanced(get_balancer(weights, {"per_batch_item": False}))[1] == pytest.approx(
        [1 / 8, 3 / 8]
    )
    assert balanced(get_balancer(weights, {"balance_grads": False}))[1] == pytest.approx(
        [1e3, 3e-3]
    )
