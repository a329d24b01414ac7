"""Each optimisation against the plain way, and each benchmark's baseline against our side."""

import copy
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import create_block_mask, create_mask
from transformers import EncodecConfig
from transformers.models.encodec.modeling_encodec import EncodecEncoder

from benchmarks import causal_sampling, codec, distillation, musicgen, packing
from benchmarks.solvers import built, random_wan, training
from benchmarks.stock_wan import Stock, StockCausal
from stillhouse.base.condition import Condition
from stillhouse.base.rng import CPU, Rng
from stillhouse.builders import get_optimizer
from stillhouse.engine import onednn
from stillhouse.engine.transforms import compile_blocks
from stillhouse.models.audio.adversaries import Dilated
from stillhouse.models.audio.stock_codec import StockConfig
from stillhouse.models.causal import Causality
from stillhouse.models.flex import span_mask
from stillhouse.models.musicgen.network import LMConfig
from stillhouse.models.seanet.network import SEANet
from stillhouse.models.wan import network as wan


def assert_same_with_gradients(ours, theirs, sources, **tolerance):
    probe = torch.randn_like(ours)
    both = ([out, *torch.autograd.grad(out, sources, probe)] for out in (ours, theirs))
    torch.testing.assert_close(*both, **tolerance)


@given(st.integers(1, 13), st.integers(1, 12), st.sampled_from([1, 2, 4]))
def test_interleaving_is_dilation(frames, bins, d):
    layer = Dilated(2, 3, (3, 9), (1, 2), (d, 4), (d, 1)).double()
    x = torch.randn(2, 2, frames, bins, dtype=torch.float64, requires_grad=True)
    plain = torch.nn.Conv2d.forward(layer, x)
    assert_same_with_gradients(layer(x), plain, [x, *layer.parameters()])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.slow
def test_products_by_onednn_are_torchs_own(monkeypatch):
    class Block(torch.nn.Linear):
        def forward(self, x):
            wide, small = super().forward(x[:, 64:]), x[:4] @ x[:4].T
            return torch.addmm(wide, x[:, ::2], self.weight[:, :96].T) + small.mean()

    monkeypatch.setattr(onednn, "onednn_is_quicker", lambda: True)
    block, x = Block(128, 160), torch.randn(200, 192, requires_grad=True)
    plain = block(x)
    compile_blocks([block])
    with torch.profiler.profile() as record:
        assert_same_with_gradients(block(x), plain, [x, *block.parameters()], atol=1e-4, rtol=1e-4)
    assert sum(event.name == "stillhouse::product" for event in record.events()) >= 5


@pytest.mark.parametrize(("causal", "padding"), [(True, "reflect"), (False, "constant")])
def test_seanet_pads_as_transformers_does(causal, padding):
    network = {"num_filters": 2, "hidden_size": 4, "use_causal_conv": causal, "pad_mode": padding}
    ours, theirs = SEANet(StockConfig(network)).encoder, EncodecEncoder(EncodecConfig(**network))
    theirs.load_state_dict(ours.state_dict())
    for wav in (torch.randn(1, 1, length) for length in (1, 319, 320, 1001)):
        assert ours(wav).equal(theirs(wav))


@given(st.lists(st.integers(1, 400), min_size=1, max_size=5), st.integers(0, 200), st.booleans())
def test_the_block_mask_is_torchs_own(lengths, sinks, sees_the_past):
    ends = torch.tensor([0, *lengths]).cumsum(0)
    starts = 0 * ends[:-1] if sees_the_past else ends[:-1]
    spans = torch.stack([starts.clamp_max(sinks), starts, ends[1:]], 1)
    ours, size = span_mask(spans.repeat_interleave(ends.diff(), 0), CPU), sum(lengths)
    theirs = create_block_mask(ours.mask_mod, None, None, size, size, "cpu")
    assert ours.to_dense().equal(theirs.to_dense()) and ours.shape == theirs.shape
    pairs = create_mask(ours.mask_mod, None, None, size, size, "cpu")[0, 0]
    counts, numbers = ours.full_kv_num_blocks[0, 0], ours.full_kv_indices[0, 0]
    for rows, count, own in zip(pairs.split(128), counts, numbers, strict=True):
        assert all(rows[:, 128 * n :][:, :128].all() for n in own[:count])  # never looked into


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("causality", [Causality(2), Causality(2, 5, 1)])
def test_flex_attention_equals_attention_by_chunks(device, causality, monkeypatch):
    network = {"num_attention_heads": 2, "attention_head_dim": 16, "text_dim": 8, "num_layers": 1}
    model = wan.Wan(wan.WanConfig(network | {"ffn_dim": 8}, (7, 12, 14), 4, causality)).to(device)
    inputs = [torch.rand(shape, device=device) for shape in ((1, *model.shape), (1, 7), (1, 4, 8))]
    inputs[2] = Condition.of_text(inputs[2])
    outs = []
    for by_flex in (True, False):
        monkeypatch.setattr(wan, "trains_by_flex", lambda *_: by_flex)  # noqa: B023
        with torch.set_grad_enabled(device == "cuda"):
            outs.append(model(*inputs))
    torch.testing.assert_close(*outs, atol=1e-5 if device == "cpu" else 5e-3, rtol=0)
    if device == "cuda":
        assert_same_with_gradients(*outs, list(model.parameters()), atol=5e-2, rtol=1e-2)


def test_muon_skips_on_the_device_as_it_does_on_the_host():
    layers = [layer := torch.nn.Linear(3, 4), copy.deepcopy(layer)]
    host, device = (get_optimizer(each, {"optimizer": "muon", "lr": 0.1}) for each in layers)
    for bad in (False, False, True):
        for each in layers:
            each.zero_grad()
            (each(torch.ones(3)).square().sum() * (torch.nan if bad else 1)).backward()
        device.step(skip=torch.tensor(bad))
        if not bad:
            host.step()
    states = ([own["exp_avg"] for own in each.state.values()] for each in (host, device))
    torch.testing.assert_close(*states, atol=0, rtol=0)
    torch.testing.assert_close(*(each.state_dict() for each in layers), atol=0, rtol=0)


@pytest.mark.parametrize("solver", ["dmd", "self_forcing"])
def test_the_baselines_rollouts_are_ours(solver, monkeypatch):
    """On the same noise, with gradients, at the last of the steps."""
    card = random_wan(heads=2, depth=2, ffn=16, size=(6, 4, 4))
    own = ["student=null", "causal.chunk_size=2"] if solver == "self_forcing" else []
    argv = [f"solver={solver}", f"teacher={card}", "dmd.steps=[1000,600,300]", *own]
    cfg, parts = built([*argv, *distillation.COMMON, "dmd.last_step_only=true"], CPU)
    (batch,), student = next(parts.data), parts.solver.student.module
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.full_like(x, 0.3))
    monkeypatch.setattr(Rng, "normal", lambda _, *shape: torch.full((2, *shape), 0.3))
    stock, rollout = (
        (StockCausal(card), distillation.self_forced)
        if own
        else (Stock(card), distillation.simulated)
    )
    outs = parts.solver.rollout(student, batch, Rng()), rollout(stock, batch, cfg.dmd.sigmas, 2)
    both = (
        [out, *torch.autograd.grad(out.square().mean(), list(model.parameters()))]
        for out, model in zip(outs, (student, stock), strict=True)
    )
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)
    losses = itertools.islice(
        distillation.eager_loop([*argv, *distillation.COMMON], rollout, CPU), 2
    )
    assert all(loss.isfinite() for loss in losses)


def test_all_ways_to_sample_causally_agree():
    ways = ("cached", "recomputed", "stock")
    cached, *others = (next(causal_sampling.sampling(how, CPU, frames=9)) for how in ways)
    torch.testing.assert_close(others, [cached] * 2, atol=1e-4, rtol=0)


def test_the_codecs_baseline_learns_what_ours_does():
    argv = [*codec.ARGUMENTS, "model.n_filters=2", "rvq.n_q=2", "rvq.bins=8", "msstftd.filters=2"]
    argv += ["msstftd.n_ffts=[256,128]", "dataset.segment_duration=0.2", "optim.lr=3e-3"]
    for ours, theirs, _ in zip(
        training(argv, CPU), codec.eager_loop(argv, CPU), range(4), strict=False
    ):
        torch.testing.assert_close({k: ours[k] for k in theirs}, theirs, atol=1e-4, rtol=2e-3)


def test_transformers_generates_our_tokens():
    config = LMConfig(8000, 1, 32, 3, 16, 2, 2, 24, "none", 16, None)
    ours, theirs = (
        next(side(CPU, config, 12, top_k=1)) for side in (musicgen.ours, musicgen.stock)
    )
    assert ours.equal(theirs.view_as(ours)) and len(ours.unique()) > 3


def test_padded_batches_have_the_loss_of_packs(monkeypatch):
    monkeypatch.setattr(packing, "STEPS", 1)
    monkeypatch.setattr(packing, "DURATIONS", [0.6, 1.7, 3.1])
    losses = (
        next(packing.training(way, CPU)) for way in (packing.packed_loss, packing.padded_loss)
    )
    torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
