"""The delay pattern, the language model's cache and masks, and sampling."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from stillhouse.base.condition import Condition
from stillhouse.losses.codebooks import cross_entropies, histogram
from stillhouse.models.musicgen.network import AudioLM, Cache, LMConfig, dropped
from stillhouse.models.musicgen.tokens import TokenSampler, delayed, undelayed
from stillhouse.models.token_choice import Choice, drawn
from stillhouse.models.weights import fill


@pytest.fixture(params=[None, 5], ids=["cross", "melody"])
def model(request):
    model = AudioLM(LMConfig(8000, 1, 16, 3, 16, 2, 2, 32, "none", 8, request.param))
    fill(model, ((name, 2 * value) for name, value in model.initial_weights(0)))
    return model.requires_grad_(False)


def conditions(model, lengths=(4, 1, 0)):
    text = (
        torch.randn(len(lengths), 6, 8)
        * (torch.arange(6) < torch.tensor(lengths)[:, None])[..., None]
    )
    frames = model.config.melody_frames
    melody = {"melody": torch.randint(12, (len(lengths), frames))} if frames else {}
    return Condition.of_text(text).replace(**melody)


def test_the_delay_pattern():
    assert delayed(torch.tensor([[[1, 2], [3, 4], [5, 6]]]), 9).tolist() == [
        [[9, 1, 2, 9, 9], [9, 9, 3, 4, 9], [9, 9, 9, 5, 6]]
    ]


@given(st.integers(1, 6), st.integers(0, 9))
def test_the_pattern_loses_nothing(codebooks, frames):
    codes = torch.randint(9, (2, codebooks, frames))
    assert undelayed(delayed(codes, 9)).equal(codes)


def test_only_real_frames_are_scored_and_counted():
    targets, logits = torch.tensor([[[0, 3, 4], [1, 1, 4]]]), torch.randn(1, 2, 3, 4)
    p = logits[0].log_softmax(dim=-1)
    expected = -torch.stack([p[0, 0, 0] + p[0, 1, 3], p[1, 0, 1] + p[1, 1, 1]])
    torch.testing.assert_close(cross_entropies(logits, targets), expected)
    assert histogram(targets, 4).tolist() == [[1, 0, 0, 1], [0, 2, 0, 0]]


@pytest.mark.parametrize("first", [1, 4])
def test_cached_decoding_equals_the_full_pass(model, first):
    tokens, cond, cache = torch.randint(17, (3, 3, 9)), conditions(model), Cache(9)
    steps = [model(tokens[..., cache.done : end], cond, cache) for end in range(first, 10)]
    torch.testing.assert_close(
        torch.cat(steps, dim=2), model(tokens, cond)[:, :, first - 1 :], atol=1e-4, rtol=0
    )


def test_padding_and_companions_change_nothing(model):
    tokens, cond = torch.randint(17, (3, 3, 7)), conditions(model)
    together = model(tokens, cond)
    for row, length in enumerate((4, 1, 1)):
        text = Condition.of_text(cond["text"][[row], :length])
        alone = model(tokens[[row]], cond[[row]].replace(**text.tensors))
        torch.testing.assert_close(alone, together[[row]], atol=1e-4, rtol=0)
    assert not model(tokens, conditions(model))[0].allclose(together[0], atol=1e-2)


def test_conditions_drop_by_sample_and_their_projections_train(model):
    cond = conditions(model, (3, 3, 3))
    less = dropped(cond, torch.tensor([True, False, False]), torch.tensor([False, True, False]))
    assert less["text"].flatten(1).any(dim=1).tolist() == [False, True, True]
    assert "melody" not in less or less["melody"].any(dim=1).tolist() == [False, False, True]
    model.requires_grad_(True)(torch.randint(17, (3, 3, 4)), less).square().sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_fresh_weights_shrink_with_depth():
    model = AudioLM(LMConfig(8000, 1, 16, 1, 128, 2, 2, 512, "none", 8, None))
    weights = dict(model.initial_weights(0))
    for name, std in {"layers.0.fc1": 256**-0.5, "layers.1.fc2": 2048**-0.5}.items():
        value = weights[f"decoder.model.decoder.{name}.weight"]
        assert value.std() == pytest.approx(0.987 * std, rel=0.02) and value.abs().max() <= 3 * std


@pytest.mark.parametrize(
    ("temperature", "k", "p"), [(1, 0, 0), (0.7, 5, 0), (1, 0, 0.6), (2, 9, 0.8)]
)
def test_top_k_and_top_p_are_those_of_transformers(temperature, k, p):
    logits = theirs = torch.randn(50, 20)
    theirs = transformers.TemperatureLogitsWarper(float(temperature))(None, theirs)
    theirs = transformers.TopKLogitsWarper(k or 20)(None, theirs)
    theirs = transformers.TopPLogitsWarper(p or 1.0)(None, theirs)
    ours = Choice(1, temperature, k, p).probabilities(logits)
    torch.testing.assert_close(ours / ours.sum(dim=1, keepdim=True), theirs.softmax(dim=1))


def test_draws_follow_their_weights_and_never_take_a_zero():
    picks = drawn(torch.tensor([0, 1, 0, 3, 0.0]), torch.arange(1000) / 1000)
    assert picks.bincount(minlength=5).tolist() == pytest.approx([0, 250, 0, 750, 0], rel=0.005)


@pytest.mark.parametrize("guidance", [1, 2.5])
def test_greedy_guided_sampling_is_the_argmax_of_two_full_passes(model, guidance):
    cond, prompt = conditions(model), torch.randint(16, (3, 3, 2))
    codes = TokenSampler(guidance, 0)(model, lambda _: cond, prompt, torch.rand(3, 3, 8), 8)
    tokens, always = delayed(codes, 16)[..., :-1], torch.ones(3, dtype=torch.bool)
    with_cond, without = model(tokens, cond), model(tokens, dropped(cond, always, always))
    best = (without + guidance * (with_cond - without)).argmax(dim=-1)
    best = undelayed(torch.nn.functional.pad(best, (1, 0)))
    assert codes[..., :2].equal(prompt) and codes[..., 2:].equal(best[..., 2:])


@pytest.mark.parametrize(("known", "starts"), [(0, [0, 6, 12, 18]), (15, [11, 17])])
def test_a_long_sample_goes_on_from_the_end_of_each_window(model, known, starts):
    cond, asked, prompt = conditions(model), [], torch.randint(16, (3, 3, known))
    uniform, sampler = torch.rand(3, 3, 25), TokenSampler()
    codes = sampler(model, lambda start: asked.append(start) or cond, prompt, uniform, 10)
    assert asked == starts and codes.shape == (3, 3, 25) and 0 <= codes.min() < codes.max() < 16
    last = starts[-1]
    again = sampler(model, lambda _: cond, codes[..., last : last + 4], uniform[..., last:], 10)
    assert codes[..., :known].equal(prompt) and again.equal(codes[..., last:])
