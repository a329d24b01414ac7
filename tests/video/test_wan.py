"""Our pass through Wan against diffusers' own, and the cache against the mask."""

from functools import partial

import pytest
import torch
from diffusers import WanTransformer3DModel
from hypothesis import given
from hypothesis import strategies as st

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.data.batch import Batch
from stillhouse.engine.transforms import ramp_sparsity, recompute_activations
from stillhouse.losses.dmd import distribution_matching
from stillhouse.models.causal import Causality, KVCache
from stillhouse.models.wan.network import Wan, WanConfig
from stillhouse.sampling.causal import CausalFlowSampler, CausalSampler, NextChunk
from stillhouse.sampling.rollout import CausalRollout

NETWORK = {"num_attention_heads": 2, "attention_head_dim": 16, "text_dim": 8, "freq_dim": 16}
NETWORK |= {"ffn_dim": 24, "num_layers": 2, "in_channels": 3, "out_channels": 3}
TOKENS = 6  # in a frame
SAMPLER = CausalSampler("stochastic", (1.0, 0.8, 0.5))


def wan(frames=7, **settings):
    torch.manual_seed(0)
    return Wan(WanConfig(NETWORK, (frames, 4, 6), text_length=9, **settings))


def inputs(frames=7):
    x, sigma = torch.randn(2, 3, frames, 4, 6), torch.rand(2, frames)
    return x, sigma, Condition.of_text(torch.randn(2, 5, 8))


def stock_pass(model, x, sigma, text, mask=None):
    stock = WanTransformer3DModel(**NETWORK)
    stock.load_state_dict(model.state_dict())
    for block in stock.blocks:
        block.attn1.register_forward_pre_hook(lambda _, given: (*given[:2], mask, given[3]))
    time = 1000 * (sigma.repeat_interleave(TOKENS, dim=1) if sigma.ndim == 2 else sigma)
    return stock(x, time, torch.nn.functional.pad(text["text"], (0, 0, 0, 4))).sample


def cached_pass(model, x, sigma, text):
    cache, parts = KVCache(), []
    for chunk in model.causal.chunks(x.shape[2]):
        own = slice(chunk.start, chunk.stop)
        parts.append(model(x[:, :, own], sigma[:, own], text, cache=cache, commit=True))
    return torch.cat(parts, dim=2)


def assert_within(a, b, tolerance=1e-5):
    torch.testing.assert_close(a, b, atol=tolerance, rtol=0)


def test_it_equals_diffusers_with_one_time_or_one_for_each_frame():
    model, (x, sigma, text) = wan(), inputs()
    for times in (sigma[:, 0], sigma):
        assert_within(model(x, times, text), stock_pass(model, x, times, text))


def test_a_sparse_model_begins_as_the_dense_one():
    dense, sparse, given = wan(), wan(sparsity=0.0), inputs()
    zeros = {name: torch.zeros(shape) for name, shape in sparse.additions().items()}
    sparse.load_state_dict(dense.state_dict() | zeros)
    assert_within(sparse(*given), dense(*given))
    sparse(*given).square().sum().backward()
    assert sparse.blocks[0].to_gate_compress.weight.grad.abs().max() > 1e-3
    ramp_sparsity(sparse, lambda: 0.5)  # which only training follows
    assert (sparse(*given) - dense(*given)).abs().max() > 1e-2
    assert_within(sparse.eval()(*given), dense(*given))


def test_odd_sizes_are_refused_and_not_cropped():
    x, sigma, text = inputs()
    with pytest.raises(ValueError, match="do not tile 3x6"):
        wan()(x[..., :3, :], sigma, text)


def test_the_first_chunk_takes_the_remainder():
    assert [len(chunk) for chunk in Causality(3).chunks(20)] == [5, 3, 3, 3, 3, 3]
    assert Causality(3).chunks(2) == [range(2)] and Causality(3).chunks(6)[1] == range(3, 6)


@pytest.mark.parametrize(("window", "sinks"), [(-1, 0), (2, 0), (5, 0), (5, 1), (5, 3)])
def test_the_mask_is_the_methods(window, sinks):
    model, given = wan(8, causal=Causality(2, window, sinks)), inputs(8)
    frame = torch.arange(8).repeat_interleave(TOKENS)
    end, j = 2 * (frame[:, None] // 2 + 1), frame[None]
    mask = (j < end) & ((j < sinks) | (j >= end - (window - sinks)) | (window == -1))
    assert_within(model(*given), stock_pass(model, *given, mask))


@given(st.integers(1, 10), st.integers(1, 4), st.integers(-1, 3), st.integers(0, 3))
def test_the_cache_equals_the_mask(frames, chunk, past, sinks):
    causality = Causality(chunk) if past < 0 else Causality(chunk, chunk + past + sinks, sinks)
    model, given = wan(frames, causal=causality), inputs(frames)
    with torch.no_grad():
        assert_within(cached_pass(model, *given), model(*given))


@pytest.mark.gpu
def test_the_cache_equals_the_mask_on_a_gpu():
    model, given = wan(causal=Causality(2, 5, 1)), inputs()
    on_cpu = model(*given)
    assert_within(
        cached_pass(model.cuda(), *(t.to(torch.device("cuda")) for t in given)).cpu(), on_cpu, 1e-4
    )


def test_beyond_training_a_window_keeps_its_positions_and_its_size():
    """Far past the 1,024 frames of diffusers' table, a chunk is as when the window filled."""
    model, (x, sigma, text) = wan(6, causal=Causality(2, 5, 1)), inputs(2)
    cache, outputs = KVCache(), []
    with torch.no_grad():
        for _ in range(12):
            outputs.append(model(x, sigma, text, cache=cache, commit=True))
        assert list(cache.frames) == [0, 22, 23]
        cache.length, cache.frames = (
            5000,
            dict(zip((0, 4998, 4999), cache.frames.values(), strict=True)),
        )
        assert_within(model(x, sigma, text, cache=cache), outputs[-1])


def rolled_out(model, rollout):
    batch = Batch(torch.empty(2, *model.shape), inputs()[2], range(2))
    return rollout(model, batch, Rng(3, rows=batch.rows))


def test_recomputed_passes_find_the_cache_as_it_was():
    def gradients(recompute):
        model = wan(causal=Causality(2, 4, 1))
        if recompute:
            recompute_activations(model.repeated_blocks())
        video = rolled_out(model, CausalRollout(SAMPLER, same_step_across_blocks=False))
        return video, *torch.autograd.grad(video.square().mean(), list(model.parameters()))

    assert_within(gradients(True), gradients(False), 1e-7)


def test_a_rollout_to_the_last_step_is_inference():
    sampler = CausalSampler("stochastic", SAMPLER.sigmas, context_noise=0.1)
    video = rolled_out(wan(causal=Causality(2)), CausalRollout(sampler, last_step_only=True))
    model = wan(causal=Causality(2))
    with torch.no_grad():
        assert_within(video, sampler(model, model.shape, inputs()[2], Rng(3, rows=range(2))))


@pytest.mark.parametrize(("same", "start"), [(True, 0), (False, 0), (True, 5), (True, 4)])
def test_each_chunk_has_one_pass_with_gradients_at_its_exit(same, start):
    model, passes = wan(21, causal=Causality(2)), []
    model.register_forward_pre_hook(
        lambda _, given: passes.append(
            (given[1][0].item(), given[0].requires_grad, torch.is_grad_enabled())
        )
    )
    rolled_out(model, CausalRollout(SAMPLER, same, start_gradient_frame=start))
    exits = [sigma for sigma, _, trained in passes if trained]
    assert len(exits) == (8 if start else 10) and (len(set(exits)) == 1) == same
    assert [sigma for sigma, *_ in passes].count(0) == 9  # commits; nothing follows the last chunk
    assert not any(attached for _, attached, _ in passes)


@pytest.mark.parametrize(("start", "first"), [(0, 0), (1, 3), (3, 3), (4, 5)])
def test_the_dmd_loss_is_a_mean_over_the_frames_that_have_gradients(start, first):
    """The chunks begin at the frames 0, 3 and 5. The normaliser covers the whole clip."""
    model, rollout = wan(causal=Causality(2)), CausalRollout(SAMPLER, start_gradient_frame=start)
    video = rolled_out(model, rollout)
    reached = [
        torch.autograd.grad(frame.sum(), model.proj_out.bias, retain_graph=True)[0].any()
        for frame in video.unbind(dim=2)
    ]
    assert reached == [frame >= first for frame in range(7)]
    real, fake = torch.randn(2, *video.shape)
    loss = distribution_matching(video, real, fake, partial(rollout.trained_part, model, Rng(3)))
    direction = (fake - real) / (video - real).abs().mean(dim=(1, 2, 3, 4), keepdim=True)
    direction[:, :, :first] = 0
    expected = direction / video[:, :, first:].numel()
    torch.testing.assert_close(torch.autograd.grad(loss, video)[0], expected)


def test_the_prompt_is_projected_once_for_a_video():
    model, calls = wan(causal=Causality(2)), []
    model.blocks[0].attn2.to_k.register_forward_hook(lambda *_: calls.append(1))
    with torch.no_grad():
        SAMPLER(model, model.shape, inputs()[2], Rng(0, rows=range(2)))
    assert len(calls) == 1 and [len(c.frames) for c in NextChunk.each(model, model.shape)] == [
        3,
        2,
        2,
    ]


@given(st.integers(1, 9), st.integers(1, 3), st.integers(-1, 3), st.integers(0, 2))
def test_teacher_forcing_equals_sampling_after_the_clean_past(frames, chunk, past, sinks):
    causality = Causality(chunk) if past < 0 else Causality(chunk, chunk + past + sinks, sinks)
    model, (x, sigma, text) = wan(frames, causal=causality), inputs(frames)
    clean, parts = torch.randn_like(x), []
    with torch.no_grad():
        for each in NextChunk.each(model, model.shape):
            parts.append(each(x[:, :, each.frames], sigma[:, each.frames], text))
            each.commit(clean[:, :, each.frames], text, 0.0, None)
        assert_within(model(x, sigma, text, clean=clean), torch.cat(parts, dim=2))


def test_a_clean_chunk_reaches_only_later_chunks():
    """The chunks begin at the frames 0, 3 and 5."""
    model, given = wan(causal=Causality(2)), inputs()
    clean = torch.randn_like(given[0], requires_grad=True)
    out = model(*given, clean=clean)
    for frame, seen in [(0, 0), (2, 0), (3, 3), (4, 3), (5, 5), (6, 5)]:
        (gradient,) = torch.autograd.grad(out[:, :, frame].sum(), clean, retain_graph=True)
        assert [bool(g.any()) for g in gradient.unbind(2)] == [f < seen for f in range(7)]


def test_guided_sampling_by_chunks_follows_the_teacher_forced_flow():
    """One Euler step for each chunk, so each is its noise less the velocity after the others."""
    model, text, rng = wan(causal=Causality(2)), inputs()[2], Rng(0, rows=range(2))
    other = Condition.of_text(torch.randn(2, 5, 8))
    with torch.no_grad():
        sampler = CausalFlowSampler("euler", 1, 1.0, 3.0)
        video = sampler(model, model.shape, text, rng.fork(), lambda _: other)
        noise = torch.cat([rng.normal(3, frames, 4, 6) for frames in (3, 2, 2)], dim=2)
        told, untold = (model(noise, torch.ones(2), c, clean=video) for c in (text, other))
    assert_within(video, noise - (untold + 3 * (told - untold)), 1e-4)


@pytest.mark.parametrize("encodes", [False, True])
def test_a_long_rollout_gives_its_last_frames_and_trains_those(encodes):
    model, lengths = wan(causal=Causality(2, 5)), set()
    as_first = (lambda x: -x[:, :, -1:]) if encodes else None
    rollout = CausalRollout(SAMPLER, True, True, extra_chunks=2, as_first_frame=as_first)
    batch = Batch(torch.empty(2, *model.shape), inputs()[2], range(2))
    for seed in range(8):
        rng = Rng(seed, rows=batch.rows)
        lengths.add(before := rollout.frames_before(model, rng))
        window = rollout(model, batch, rng)
        with torch.no_grad():
            expected = SAMPLER(model, (3, 7 + before, 4, 6), batch.cond, rng.fork())[:, :, before:]
        expected[:, :, 0] *= -1 if encodes and before else 1
        assert_within(window, expected)
        trained = [
            torch.autograd.grad(frame.sum(), model.proj_out.bias, retain_graph=True)[0].any()
            for frame in window.unbind(dim=2)
        ]
        first = 3 if encodes and before else 0
        assert trained == [frame >= first for frame in range(7)]
        assert rollout.trained_part(model, rng, window).shape[2] == 7 - first
    assert lengths == {0, 2, 4}
