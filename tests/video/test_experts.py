"""Wan 2.2's two experts: who serves which noise level, in sampling, in training and in files."""

import shutil

import pytest
import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from scipy.stats import ks_2samp
from support import train, weights
from torch.distributed.device_mesh import init_device_mesh
from toys import exported_samples
from wans import arguments, assert_close, assert_differ, our_videos, stock_pipeline, stock_videos

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.expert_files import by_expert
from stillhouse.base.rng import Rng
from stillhouse.cards.references import resolve
from stillhouse.engine.sharding import shard
from stillhouse.exporting.folder import export, export_adapter
from stillhouse.sampling.path import FlowPath


@pytest.fixture
def a14b(release):
    return release("wan22-t2v")


def changed_experts(run, original):
    before = dict(resolve(original).tensors())
    return {name.split(".")[0] for name, t in resolve(run).tensors() if not t.equal(before[name])}


def test_each_expert_samples_its_steps_at_its_own_guidance(a14b, wan):
    ours, theirs = stillhouse.load(a14b), stock_pipeline(a14b)
    assert_close(alike := our_videos(ours), stock_videos(theirs))
    apart = our_videos(ours, guidance=5, guidance_2=40)
    assert_close(apart, stock_videos(theirs, guidance_scale=5, guidance_scale_2=40))
    assert_differ(apart, alike)
    with pytest.raises(UserError, match="guidance_2 is for a low-noise expert"):
        our_videos(wan, guidance_2=3)


def test_a_mixed_batch_is_routed_by_row(a14b):
    model, x = stillhouse.load(a14b).model, torch.randn(3, 16, 2, 2, 4)
    sigma, cond = torch.tensor([0.875, 0.8749, 1.0]), Condition.of_text(torch.randn(3, 4, 32))
    features, high, low = [], [], []
    velocity = model(x, sigma, cond, features=features)
    of_high = model.high(x, sigma, cond, features=high)
    assert_close(velocity[::2], of_high[::2])
    assert_close(velocity[1], model.low(x, sigma, cond, features=low)[1])
    assert_differ(velocity[1], of_high[1])
    assert_close(features[-1], torch.stack([high[-1][0], low[-1][1], high[-1][2]]))


@pytest.mark.parametrize("times", ["uniform", "logit_normal"])
def test_levels_keep_their_distribution_and_all_ranks_draw_one_side(times):
    whole = FlowPath(times, 5.0).sigma(Rng(0, rows=range(20_000)))
    for expert, side in (("high", whole >= 0.875), ("low", whole < 0.875)):
        drawn = FlowPath(times, 5.0, boundary=0.875, expert=expert).sigma(Rng(1, rows=range(5000)))
        assert ((drawn >= 0.875) == (expert == "high")).all()
        assert ks_2samp(drawn, whole[side]).pvalue > 0.01
    path, ranks = FlowPath(times, 5.0, boundary=0.875), (range(2), range(2, 4))
    steps = [torch.cat([path.sigma(Rng(n, rows=rows)) for rows in ranks]) for n in range(600)]
    high = torch.stack(steps) >= 0.875
    assert (high == high[:, :1]).all()
    assert abs(high.float().mean() - (whole >= 0.875).float().mean()) < 0.06


@pytest.mark.slow
def test_a_resting_expert_gets_no_sharded_gradients(a14b, tmp_path):
    model, x = stillhouse.load(a14b).model.requires_grad_(True), torch.randn(1, 16, 1, 2, 2)
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        shard(model, model.repeated_blocks(), init_device_mesh("cpu", (1,)), may_rest=True)
        for sigma, working, resting in [(0.9, model.high, model.low), (0.1, model.low, model.high)]:
            model.zero_grad()
            cond = Condition.of_text(torch.randn(1, 4, 32))
            model(x, torch.tensor([sigma]), cond).sum().backward()
            assert all(p.grad is not None for p in working.blocks.parameters())
            assert all(p.grad is None for p in resting.blocks.parameters())
    finally:
        dist.destroy_process_group()


def test_separate_runs_train_one_expert_each_and_end_in_a_whole_model(a14b, encoded, tmp_path):
    data, short = encoded("wan22-t2v"), ("optim.epochs=1", "sampler.guidance_2=3")
    first = train(*arguments("flow", a14b, data, *short, "flow.expert=high"))
    second = train(*arguments("flow", first, data, *short, "flow.expert=low"))
    assert changed_experts(first, a14b) == {"high"} and changed_experts(second, first) == {"low"}
    assert_close(*exported_samples(second, tmp_path / "out"))
    assert "guidance_scale_2=3" in (tmp_path / "out/README.md").read_text()


def test_settings_that_would_train_an_expert_wrongly_are_refused(a14b, encoded):
    data = encoded("wan22-t2v")
    with pytest.raises(UserError, match="never train the high-noise expert"):
        train(*arguments("dmd", a14b, data, "dmd.last_step_only=true"))
    with pytest.raises(UserError, match="fixed_noise sets each sample's own"):
        train(*arguments("flow", a14b, data, "flow.expert=high", "dataset.fixed_noise=true"))


@pytest.mark.slow
def test_what_does_not_suit_two_experts_is_refused(a14b, encoded, wan, prepared):
    data = encoded("wan22-t2v")
    causal = ["solver=ode_init", f"teacher={a14b}", "dset=videos", f"datasource.train={data}"]
    for argv, message in [
        (arguments("flow", wan, prepared, "flow.expert=low"), "needs a model of two experts"),
        (arguments("dmd", wan, prepared, "dmd.guidance_2=3"), "dmd.guidance_2 is for a low"),
        (arguments("flow", a14b, data, "freeze=[low]"), "flow.expert=high or low"),
        (causal, "Causal solvers.*two experts"),
    ]:
        with pytest.raises(UserError, match=message):
            train(*argv)


def test_a_files_name_tells_its_expert(tmp_path):
    for high, low in [("high_noise_model", "low_noise_model"), ("aHighNoise", "aLowNoise")]:
        (pair := {"high": tmp_path / high, "low": tmp_path / low})["low"].touch()
        assert by_expert(pair["low"]) == {"low": pair["low"]}
        pair["high"].touch()
        assert by_expert(pair["low"]) == by_expert(pair["high"]) == pair
    for name in ("flow", "lower", "SLOW"):
        (tmp_path / name).touch()
        assert by_expert(tmp_path / name) == {"high": tmp_path / name}


@pytest.mark.slow
def test_other_peoples_loras_reach_each_expert(a14b, encoded, tmp_path, caplog):
    pipe = stock_pipeline(a14b)
    for expert, network in (("high", pipe.transformer), ("low", pipe.transformer_2)):
        config = LoraConfig(r=2, lora_alpha=2, target_modules=["to_v", "proj_out"])
        config.init_lora_weights = False
        network.add_adapter(config)
        tensors = {f"transformer.{k}": t for k, t in get_peft_model_state_dict(network).items()}
        save_file(tensors, path := tmp_path / f"style_{expert}.safetensors")
        assert_close(our_videos(stillhouse.load(a14b, lora=path)), stock_videos(pipe))
    assert caplog.text.count("high-noise expert alone") == 1
    argv = arguments("flow", a14b, encoded("wan22-t2v"), f"lora.init={path}")
    run = train(*argv, "optim.lr=0", "sampler.method=scheduler")
    assert_close(our_videos(run), stock_videos(pipe))
    assert_close(*exported_samples(run, tmp_path / "out"))


@pytest.mark.slow
def test_an_exported_adapter_has_a_file_for_each_expert(a14b, encoded, tmp_path):
    argv = arguments("flow", a14b, encoded("wan22-t2v"), "lora.rank=2", "lora.alpha=16")
    run = train(*argv, "sampler.method=scheduler")
    assert {k.split(".")[0] for k, t in weights(run).items() if "lora_B" in k and t.any()} == {
        *("high", "low")
    }
    export_adapter(resolve(run), out := tmp_path / "out")
    pipe, expected = stock_pipeline(a14b), our_videos(run)
    pipe.load_lora_weights(out, weight_name="pytorch_lora_weights.safetensors")
    assert_differ(stock_videos(pipe), expected)
    second = "pytorch_lora_weights_2.safetensors"
    pipe.load_lora_weights(out, weight_name=second, load_into_transformer_2=True)
    assert_close(stock_videos(pipe), expected)
    assert_close(our_videos(out), expected)
    assert_close(our_videos(stillhouse.load(a14b, lora=out)), expected)


@pytest.mark.slow
def test_a_single_file_replaces_the_expert_that_it_names(a14b, tmp_path):
    path = tmp_path / "mine_low_noise.safetensors"
    shutil.copy(a14b / "transformer/diffusion_pytorch_model.safetensors", path)
    pipe = stock_pipeline(a14b)
    pipe.transformer_2 = pipe.transformer
    assert_close(our_videos(stillhouse.load(a14b, transformer=path)), stock_videos(pipe))


@pytest.mark.slow
def test_runs_side_by_side_join_in_their_exports(a14b, encoded, tmp_path):
    runs = {}
    for expert in ("high", "low"):
        argv = arguments("flow", a14b, encoded("wan22-t2v"), f"flow.expert={expert}", "lora.rank=2")
        runs[expert] = resolve(train(*argv))
        export(runs[expert], tmp_path / expert, merge=True)
    shutil.copytree(
        tmp_path / "low/transformer_2", tmp_path / "high/transformer_2", dirs_exist_ok=True
    )
    joined = dict(resolve(tmp_path / "high").tensors())
    assert changed_experts(tmp_path / "high", a14b) == {"high", "low"}
    for expert, run in runs.items():
        assert all(t.equal(joined[name]) for name, t in run.tensors() if name.startswith(expert))
