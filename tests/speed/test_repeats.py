"""Each pass that skips repeated work against the plain one, and the benchmarks that count it."""

import shutil
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import logged, train

from benchmarks import passes, wan_step
from benchmarks.measuring import flops, share_in_products
from benchmarks.solvers import random_wan
from stillhouse.base.condition import Condition
from stillhouse.base.rng import CPU, Rng
from stillhouse.data.batch import Batch
from stillhouse.models.base import Denoiser
from stillhouse.models.causal import Causality, KVCache
from stillhouse.models.wan.gelu import gelu
from stillhouse.models.wan.network import Wan, WanConfig
from stillhouse.sampling.causal import CausalSampler
from stillhouse.sampling.rollout import CausalRollout, Rollout
from stillhouse.sampling.samplers import FewStepSampler

NETWORK = {"num_attention_heads": 2, "attention_head_dim": 8, "text_dim": 8, "freq_dim": 16}
NETWORK |= {"ffn_dim": 24, "num_layers": 2, "in_channels": 3, "out_channels": 3}


def wan(**settings):
    torch.manual_seed(0)
    return Wan(WanConfig(NETWORK, (4, 4, 6), text_length=5, **settings))


def batch_of(model):
    return Batch(torch.randn(2, *model.shape), Condition.of_text(torch.randn(2, 5, 8)), range(2))


def text_projections(model):
    calls = []
    model.blocks[0].attn2.to_k.register_forward_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.parametrize("settings", [{}, {"sparsity": 0.5}, {"causal": Causality(2)}])
def test_the_halves_of_guidance_share_the_first_self_attention(settings):
    model, outs = wan(**settings), []
    given = batch_of(model).x, torch.rand(2), Condition.of_text(torch.randn(4, 5, 8))
    ours, plain = (
        flops(lambda: outs.append(kind.under_two_conditions(model, *given)))  # noqa: B023
        for kind in (Wan, Denoiser)
    )
    torch.testing.assert_close(*outs)
    assert ours < 0.9 * plain


@pytest.mark.parametrize("trains", [False, True])
def test_a_rollout_projects_its_text_once_and_again_for_gradients(trains):
    model = wan()
    batch, calls = batch_of(model), text_projections(model)
    rollout = Rollout(FewStepSampler("stochastic", (1.0, 0.8, 0.5)), "simulate", True)

    def results():
        with torch.set_grad_enabled(trains):
            x = rollout(model, batch, Rng(0, rows=batch.rows))
        return x, *(torch.autograd.grad(x.square().sum(), model.parameters()) if trains else ())

    before = results()
    assert len(calls) == 1 + trains
    with torch.no_grad():  # as an update or an EMA would
        model.blocks[0].attn2.to_v.weight.add_(0.1)
    cached = results()
    model.caches_text = False
    torch.testing.assert_close(cached, results(), atol=0, rtol=0)
    assert not cached[0].equal(before[0])


def test_filling_the_cache_stops_at_the_last_keys_and_values():
    model, caches = wan(causal=Causality(2)), {True: KVCache(), False: KVCache()}
    batch = batch_of(model)

    @torch.no_grad()
    def fill(predict):
        for x in batch.x.chunk(2, dim=2):
            model(
                x, torch.zeros(2), batch.cond, cache=caches[predict], commit=True, predict=predict
            )

    assert flops(lambda: fill(False)) < 0.7 * flops(lambda: fill(True))
    torch.testing.assert_close(caches[False].frames, caches[True].frames, atol=0, rtol=0)


def test_the_cache_is_filled_with_the_text_of_a_pass_with_gradients():
    model = wan(causal=Causality(1))
    calls, rollout = text_projections(model), CausalRollout(CausalSampler("ode", (1.0,)))
    rollout(model, batch_of(model), Rng(0, rows=range(2)))
    assert len(calls) == 4  # one for each chunk, and none for the three commits
    replace(rollout, start_gradient_frame=3)(model, batch_of(model), Rng(0, rows=range(2)))
    assert len(calls) == 4 + 2


def test_the_compiled_gelu_is_torchs(monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    x = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e4, 1e4])]).requires_grad_()
    outs = gelu(x), F.gelu(x, approximate="tanh")
    assert not torch.equal(*outs)
    both = ((out, *torch.autograd.grad(out.sum(), x)) for out in outs)
    torch.testing.assert_close(*both, atol=2e-6, rtol=1e-6)


def test_the_passes_of_an_update_are_told_apart():
    argv = ["solver=dmd", f"teacher={random_wan(heads=1, depth=1, ffn=8, size=(1, 4, 4))}"]
    found = passes.flops_by_pass([*argv, "dset=dummy", "dmd.guidance=2", "dmd.interval=2"], 2)
    one = found["student, with gradients"]
    assert found["student, without"] == found["critic, without"] == one
    assert found["critic, with gradients"] == 2 * one and one < found["teacher, without"] < 2 * one
    assert 4 * one < found["backward"] < 7 * one
    assert 0 < share_in_products(lambda: torch.ones(9, 9) @ torch.ones(9, 9)) < 1


def test_the_full_size_benchmark_runs_at_a_tiny_size():
    tiny = [
        "model.width=16",
        "model.depth=1",
        "model.heads=1",
        "model.ffn=8",
        "model.text_length=4",
    ]
    overrides = [*tiny, *wan_step.QUICKEST, "compile=false"]
    (measured,) = wan_step.measure_cases(["dmd"], CPU, 1e11, size=(1, 4, 4), overrides=overrides)
    assert measured.peak_bytes == pytest.approx(measured.planned_bytes, rel=0.5)
    assert measured.flops > 0 and "s an update" in str(measured) and "nan" not in str(measured)


@pytest.mark.slow
def test_two_sharded_compiled_ranks_with_adapters_match_one_plain_process(train_on):
    argv = ["solver=dmd", f"teacher={random_wan(heads=1, depth=2, ffn=16, size=(2, 16, 16))}"]
    argv += ["dset=dummy", "recipe=none", "dmd.steps=[1000,700,400]", "dmd.guidance=3"]
    argv += ["lora.rank=2", "device_noise=true", "dataset.batch_size=2", "score.features=null"]
    argv += ["optim.epochs=1", "optim.updates_per_epoch=11", "logging.every=1"]
    argv += ["dataset.generate.num_samples=1", "compare.teacher_steps=2"]
    plain = logged(run := train(*argv))
    shutil.rmtree(run)
    run = train_on(2, *argv, "fsdp.use=true", "compile=true", "activation_checkpointing=true")
    for key in ("loss", "grad_norm"):
        ours, theirs = ([row[key] for row in rows] for rows in (logged(run), plain))
        assert len(ours) == 11 and ours == pytest.approx(theirs, rel=1e-4)
