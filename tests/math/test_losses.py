"""Each solver's loss against its closed form, on tiny stand-in networks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diffusers import DDPMScheduler
from exact import Made
from torch import nn
from torch.testing import assert_close

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.data.batch import Batch
from stillhouse.engine.learner import Learner
from stillhouse.engine.world import World
from stillhouse.losses.sisnr import SISNRConfig, SISNRLoss
from stillhouse.losses.spectra import MultiResolutionSTFT, MultiResolutionSTFTConfig
from stillhouse.models.base import Denoiser
from stillhouse.models.critic import Critic
from stillhouse.optim.ema import EMA
from stillhouse.pipelines.packs import SpeechBatch
from stillhouse.sampling.path import FlowPath
from stillhouse.solvers.consistency import ConsistencySolver
from stillhouse.solvers.diffusion import DiffusionSolver
from stillhouse.solvers.dmd import DMDSolver
from stillhouse.solvers.flow import FlowSolver
from stillhouse.solvers.lm import LMSolver
from stillhouse.solvers.ode_init import ODEInitSolver
from stillhouse.solvers.tts import TTSSolver


def batch_of(x, **cond):
    """By default each label is 1, which "no condition" makes 0."""
    return Batch(x, Condition(**(cond or {"label": torch.ones(len(x))})), range(len(x)))


def speech_batch_of(logits, targets):
    inputs = SimpleNamespace(text=torch.zeros(8), logits=logits)
    return SpeechBatch(None, Condition(1), range(1), inputs, targets, 8)


def learner_of(module, ema=None):
    return Learner(module, torch.optim.SGD(module.parameters(), 0.0), World(), ema=ema)


def flow_solver(model, sigma, dropout):
    path = FlowPath(sigma_min=sigma, sigma_max=sigma)
    return FlowSolver(learner_of(model), path, dropout, F.mse_loss, model.unconditional, None, None)


def dmd_solver(fake, teacher, critic, sigma, guidance):
    """Its student makes `fake`."""
    student, path = learner_of(Linear(0.0)), FlowPath(sigma_min=sigma, sigma_max=sigma)
    critic = learner_of(Critic(critic, with_head=False))
    return DMDSolver(student, critic, teacher, Made(fake), path, 1, guidance, 0.0, 0.0, None)


def consistency_solver(student, ema, teacher, levels, guidance):
    return ConsistencySolver(learner_of(student, ema), teacher, levels, guidance, None)


def ode_init_solver(student, sigmas, chunk_of):
    return ODEInitSolver(
        learner_of(student), None, sigmas, {len(chunk_of): chunk_of}, None, None, None
    )


def diffusion_solver(model, even_weights):
    """Its codec's latents are the waveform plus 1."""
    codec = SimpleNamespace(encode=lambda wav, codebooks: wav, embed=lambda codes: codes + 1)
    return DiffusionSolver(learner_of(model), codec, even_weights, None, None)


def lm_solver(model, dropout=0.0, melody_dropout=0.0):
    return LMSolver(learner_of(model), dropout, melody_dropout, torch.zeros(2, 3), None)


def tts_solver(model, weights):
    return TTSSolver(learner_of(model), weights, [], None)


class Given(Rng):
    """Draws the given numbers every time."""

    def __init__(self, noise, uniform):
        super().__init__()
        self.normal, self.uniform = lambda *_: noise, lambda *_: torch.tensor(uniform)


class Linear(Denoiser):
    """Its velocity is slope * x + sigma + label. The levels of a video are by frame."""

    def __init__(self, slope):
        super().__init__()
        self.slope = nn.Parameter(torch.tensor(slope))

    def forward(self, x, sigma, cond, features=None):
        sigma = sigma[:, None] if sigma.ndim == 1 else sigma[:, None, :, None, None]
        return self.slope * x + sigma + cond["label"].view(-1, *[1] * (x.ndim - 1))


def assert_same_loss(loss, expected, source):
    pair = loss.total / loss.count, expected
    assert_close(*pair)
    assert_close(*(torch.autograd.grad(each, source) for each in pair))


@pytest.mark.parametrize(("dropout", "labels"), [(0.0, [1, 1, 1]), (0.3, [0, 1, 1])])
def test_flow_regresses_on_noise_minus_data_and_drops_conditions_at_its_rate(dropout, labels):
    (x, noise), model = torch.randn(2, 3, 5), Linear(0.7)
    loss = flow_solver(model, 0.25, dropout).loss(batch_of(x), Given(noise, [0.1, 0.5, 0.9]))
    velocity = model.slope * (0.75 * x + 0.25 * noise) + 0.25 + torch.tensor(labels)[:, None]
    assert_same_loss(loss, (velocity - (noise - x)).square().mean(), model.slope)


def test_dmd_follows_the_guided_teacher_with_a_normaliser_for_each_sample():
    x, noise = torch.randn(2, 5, requires_grad=True), torch.randn(2, 5)
    solver = dmd_solver(x, Linear(0.7), Linear(-0.4), sigma=0.25, guidance=3.0)
    loss = solver.student_loss(batch_of(torch.zeros(2, 5)), Given(noise, [0.5, 0.5]))
    noised = 0.75 * x + 0.25 * noise
    real = noised - 0.25 * (0.7 * noised + 0.25 + 3)
    fake = noised - 0.25 * (-0.4 * noised + 0.25 + 1)
    expected = (fake - real) / (x - real).abs().mean(dim=1, keepdim=True) / x.numel()
    assert_close(torch.autograd.grad(loss.total / loss.count, x)[0], expected)


def test_consistency_targets_the_average_one_guided_step_down_without_gradients():
    (x, noise), student, teacher = torch.randn(2, 2, 5), Linear(0.2), Linear(-0.4)
    ema = EMA({"student": student}, 0.9)
    ema.step()
    student.slope.data.fill_(0.7)
    solver = consistency_solver(student, ema, teacher, torch.tensor([0.9, 0.5, 0.0]), 3.0)
    loss = solver.loss(batch_of(x), Given(noise, [0.1, 0.9]))
    upper, lower = torch.tensor([[[0.9], [0.5]], [[0.5], [0.0]]])
    noised = (1 - upper) * x + upper * noise
    stepped = noised - (upper - lower) * (-0.4 * noised + upper + 3)
    target = stepped - lower * (0.2 * stepped + lower + 1)
    estimate = noised - upper * (student.slope * noised + upper + 1)
    (leak,) = torch.autograd.grad(loss.total, teacher.slope, retain_graph=True, allow_unused=True)
    assert leak is None
    assert_same_loss(loss, (estimate - target).square().mean(), student.slope)


def test_ode_init_jumps_from_each_chunks_own_state_to_the_end():
    states, student, sigmas = torch.randn(1, 3, 1, 4, 1, 1), Linear(0.7), torch.tensor([1.0, 0.4])
    solver = ode_init_solver(student, sigmas, chunk_of=torch.tensor([0, 0, 1, 1]))
    loss = solver.loss(batch_of(states), Given(None, [[0.9, 0.1, 0.9, 0.1]]))
    first, second, end = states.view(3, 4)
    x, sigma = torch.cat([second[:2], first[2:]]), torch.tensor([0.4, 0.4, 1.0, 1.0])
    estimate = x - sigma * (student.slope * x + sigma + 1)
    assert_same_loss(loss, (estimate - end).square().mean() / 2, student.slope)


class LinearBand(Linear):
    """Its band is half the waveform, and has a deviation of 2."""

    alpha_bars, config = torch.tensor([0.9, 0.2]), SimpleNamespace(codebooks=None)

    def target(self, wav):
        return wav / 2

    def powers(self, t):
        return 4 * self.alpha_bars[t, None, None], 1 - self.alpha_bars[t, None, None]

    def condition_on(self, codec, codes):
        return codec.embed(codes)

    def forward(self, x, t, latents):
        return self.slope * x + t[:, None, None] * latents


@pytest.mark.parametrize("even_weights", [False, True])
def test_diffusion_predicts_the_noise_that_diffusers_adds_to_the_band(even_weights):
    (wav, noise), model, t = torch.randn(2, 2, 1, 5), LinearBand(0.7), torch.tensor([0, 1])
    loss = diffusion_solver(model, even_weights).loss(batch_of(wav), Given(noise, [0.1, 0.9]))
    scheduler = DDPMScheduler(2, trained_betas=[0.1, 1 - 0.2 / 0.9])
    errors = (model(scheduler.add_noise(wav / 2, noise, t), t, wav + 1) - noise).square()
    linear_guess_errors = torch.tensor([3.6 / (3.6 + 0.1), 0.8 / (0.8 + 0.8)])
    expected = errors.mean(dim=(1, 2)) / (linear_guess_errors if even_weights else 1)
    assert_same_loss(loss, expected.mean(), model.slope)


class Bigram(nn.Module):
    """Logits of 3 codes from the one before. It keeps the conditions that it was last given."""

    special = 3
    config = SimpleNamespace(streams_per_delay=1)

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(4, 3))

    def forward(self, sequence, cond):
        self.cond = cond
        return self.table[sequence]


def test_a_language_model_predicts_each_real_code_from_the_one_before():
    model, clips = Bigram(), [[[0, 1, 2], [2, 2, 0]], [[1, 3, 3], [0, 3, 3]]]
    batches = [batch_of(torch.tensor([clip]), text=torch.ones(1, 1, 1)) for clip in clips]
    metrics = lm_solver(model).step(iter([batches]), Rng())
    before, codes = [3, 0, 1, 3, 2, 2, 3, 3], [0, 1, 2, 2, 2, 0, 1, 0]
    assert_close(metrics["loss"], F.cross_entropy(model.table[before], torch.tensor(codes)))


@pytest.mark.parametrize(
    ("dropouts", "text", "melody"), [((0, 0), 1, 1), ((0, 1), 1, 0), ((1, 0), 0, 0)]
)
def test_a_language_model_drops_the_melody_alone_or_everything(dropouts, text, melody):
    model, codes = Bigram(), torch.zeros(1, 2, 3, dtype=torch.long)
    batch = batch_of(codes, text=torch.ones(1, 1, 1), melody=torch.ones(1, 1))
    lm_solver(model, *dropouts).step(iter([[batch]]), Rng())
    assert (model.cond["text"], model.cond["melody"]) == (text, melody)


class ScaledLogits(Linear):
    def forward(self, inputs):
        return [self.slope * each for each in inputs.logits]


class OneBatch(list):
    skipped = 0

    def __next__(self):
        return self


def test_tts_weighs_each_codebooks_mean_over_all_micro_batches():
    counts, weights = [(1, 4), (2, 7)], torch.tensor([0.75, 0.25])
    logits = [[torch.randn(count, 3) for count in own] for own in counts]
    targets = [[torch.randint(3, (count,)) for count in own] for own in counts]
    data = OneBatch(map(speech_batch_of, logits, targets))
    metrics = tts_solver(ScaledLogits(1.0), weights).step(data, Rng())
    means = [
        F.cross_entropy(*(torch.cat([own[k] for own in each]) for each in (logits, targets)))
        for k in range(2)
    ]
    assert_close(metrics["loss"], weights @ torch.stack(means))


def test_sisnr_is_a_function_of_the_correlation_whatever_the_offsets():
    target = torch.randn(1, 1, 200)
    estimate = 3 * target + torch.randn(1, 1, 200)
    r = np.corrcoef(estimate.flatten(), target.flatten())[0, 1]
    found = SISNRLoss(SISNRConfig(8000, None))(estimate + 2, target - 1)
    assert found == pytest.approx(-10 * np.log10(r**2 / (1 - r**2)), abs=1e-3)


def test_a_silent_estimate_of_a_sound_scores_above_a_sound_in_place_of_silence():
    """SI-SNR is symmetric but for its floor: only the estimate's energy can count as noise."""
    loss, sound, silence = SISNRLoss(SISNRConfig(8000, None)), torch.randn(200), torch.zeros(200)
    floor = 200 * torch.finfo(torch.float32).eps
    assert loss(silence, sound) == 0
    assert_close(loss(sound, silence), 10 * torch.log10(1 + 199 * sound.var() / floor))


def test_mrstft_of_a_louder_copy():
    """At three times the level, the convergence is 2 and the log magnitudes differ by log 3."""
    config = MultiResolutionSTFTConfig((64,), (16,), (64,), 0.2, 0.7, normalized=False)
    target = torch.randn(1, 1, 500)
    found = MultiResolutionSTFT(config)(3 * target, target)
    assert found == pytest.approx(0.2 * 2 + 0.7 * np.log(3), rel=1e-4)
