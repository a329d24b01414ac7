"""What makes a large run fit: sharding, recomputation and offloading change none of its numbers."""

import shutil
import weakref
from collections import Counter
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from support import assert_same_run, folder_of, solver_arguments, train
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.measuring import flops
from benchmarks.solvers import random_wan, steps_of
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.layout import step_folder
from stillhouse.base.rng import CPU
from stillhouse.builders.context import BuildContext
from stillhouse.builders.denoiser_context import DenoiserContext
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.engine.offload import step_from_host
from stillhouse.engine.sharding import Layout, Meshes, ranks_per_node, shard
from stillhouse.engine.transforms import wrap_blocks
from stillhouse.engine.world import World
from stillhouse.models.weights import whole

META = torch.device("meta")
OFFLOAD = ["offload.frozen=true", "offload.optimizer=true", "offload.activations=true"]
SELECTIVE = "activation_checkpointing=selective"


def wan_run(solver="dmd"):
    card = random_wan(heads=2, head_width=16, depth=2, ffn=32, size=(2, 8, 8), text=(8, 16))
    argv = [f"solver={solver}", f"teacher={card}", "dset=dummy", "dataset.batch_size=2"]
    argv += ["dmd.interval=1", "dmd.guidance=2", "dmd.steps=[1000,500]", "autocast=true"]
    return argv + ["student=null", "causal.chunk_size=1"] * (solver == "self_forcing")


def built(*argv, device=CPU):
    return assemble(compose(argv).cfg, World(device), "test")


def trained(parts, device=CPU):
    """The losses of two updates, and the whole training state after them."""
    steps = steps_of(parts, device)
    losses = [next(steps)["loss"] for _ in range(2)]
    learners = parts.solver.learners.items()
    state = {(r, k): whole(t).cpu() for r, each in learners for k, t in each.tensors().items()}
    return losses, state


def assert_identical(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.fixture
def one_shard(monkeypatch):
    """Runs real FSDP in this process, on a mesh of one rank."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    meshes = Meshes(Layout(1, 1, 1, None), CPU)
    monkeypatch.setattr(BuildContext, "mesh", lambda ctx: meshes if ctx.cfg.fsdp.use else None)
    yield meshes
    dist.destroy_process_group()


@pytest.mark.slow
def test_selective_recomputation_and_offloading_change_no_bit_of_a_causal_rollout():
    argv = wan_run("self_forcing")
    assert_identical(trained(built(*argv, SELECTIVE, *OFFLOAD)), trained(built(*argv)))


@pytest.mark.parametrize("solver", ["dmd", "self_forcing"])  # whose blocks run many times
@pytest.mark.slow_except(solver=["dmd"])
def test_gathering_in_bfloat16_changes_no_bit(solver, one_shard, monkeypatch):
    argv = [*wan_run(solver), "fsdp.use=true"]
    rounded = trained(built(*argv, SELECTIVE, *OFFLOAD))
    monkeypatch.setattr("stillhouse.engine.transforms.autocast_layers", lambda _: set())
    assert_identical(rounded, trained(built(*argv)))


def test_only_what_autocast_rounds_is_gathered_in_bfloat16(one_shard):
    parts, seen = built(*wan_run(), "fsdp.use=true"), {}
    student, teacher = parts.solver.student.module, parts.solver.teacher

    def note(block, inputs):
        seen.update({name: p.dtype for name, p in student.named_parameters()})
        assert inputs[0].dtype == inputs[1].dtype == torch.float32  # the stream, and the times

    sigmas = []
    student.blocks[0].register_forward_pre_hook(note)
    student.register_forward_pre_hook(lambda _, inputs: sigmas.append(inputs[1].dtype))
    next(steps_of(parts, CPU))
    rounded = {name for name, dtype in seen.items() if dtype == torch.bfloat16}
    assert {"blocks.0.attn1.to_q.weight", "blocks.0.ffn.net.2.bias"} <= rounded
    rounded |= {name for name, p in teacher.named_parameters() if p.dtype == torch.bfloat16}
    assert "proj_out.weight" in rounded and set(sigmas) == {torch.float32}
    assert not any({*name.split(".")} & {*student._keep_in_fp32_modules} for name in rounded)
    assert all(p.dtype == torch.float32 for p in student.parameters())


def test_messages_are_bfloat16_out_and_float32_back_within_a_node():
    class Messages(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            for kind in ("allgather", "reduce_scatter"):
                if operator.namespace == "c10d" and kind in operator.name():
                    sent[kind, args[1].dtype] += args[1].numel()
            return operator(*args, **(kwargs or {}))

    sent = Counter()
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=16)
    try:
        block = nn.Sequential(nn.Linear(8, 8, bias=False))
        block[0].unused = nn.Parameter(torch.ones(8, 8))
        model = nn.Sequential(block)
        mesh = Meshes(Layout(16, 8, 80e9, None), CPU).for_network(model)
        shard(model, [block], mesh, {block[0]})
        with Messages(), torch.autocast("cpu", torch.bfloat16):
            model(torch.ones(1, 8)).sum().backward()
    finally:
        dist.destroy_process_group()
    assert mesh.shape == (2, 8)
    assert sent == {("allgather", torch.bfloat16): 2 * 16, ("reduce_scatter", torch.float32): 128}


def test_a_network_is_sharded_within_a_node_if_it_fits():
    layout = Layout(ranks=64, per_node=8, memory_bytes=80e9, shard_size=None)
    small, large = (nn.Linear(100_000, n, device=META) for n in (14_000, 143_000))
    assert (layout.shards(small), layout.shards(large)) == (8, 64)
    assert replace(layout, shard_size=16).shards(small) == 16
    assert replace(layout, per_node=1).shards(small) == 64
    assert layout.shards(large.requires_grad_(False).bfloat16()) == 8
    assert [ranks_per_node(hosts) for hosts in ("aabb", "abab", "aaab", "aaaa")] == [2, 4, 4, 4]


def test_selective_recomputation_repeats_all_but_self_attention():
    def counted(setting):
        argv = [f"continue_from={random_wan(depth=1)}", "dset=dummy", "dataset.batch_size=1"]
        steps = steps_of(built(*argv, f"activation_checkpointing={setting}"), CPU)
        return flops(lambda: next(steps))

    tokens, width = 4 * 8 * 8, 128
    assert counted("true") - counted("selective") == 4 * tokens**2 * width


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.slow_except(compile=[False])
def test_offloaded_inputs_leave_the_device(compile):
    for recompute in (True, "selective"):
        block = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        wrap_blocks([block], compile=compile, recompute=recompute, offload_activations=True)
        x = torch.ones(4, requires_grad=True).clone()
        y, memory = block(x), weakref.ref(x.untyped_storage())
        del x
        assert memory() is None
        y.sum().backward()


@pytest.mark.slow
def test_compiled_blocks_keep_attention_too():
    def attentions(*argv):
        steps = steps_of(built(*wan_run(), "autocast=false", "compile=true", *argv), CPU)
        losses = [next(steps)["loss"]]
        with torch.profiler.profile() as profile:
            losses.append(next(steps)["loss"])
        name = "aten::_scaled_dot_product_flash_attention_for_cpu"
        return losses, sum(event.name == name for event in profile.events())

    (expected, full), (losses, fewer) = map(
        attentions, ("activation_checkpointing=true", SELECTIVE)
    )
    torch.testing.assert_close(losses, expected)
    assert full - fewer == 2 * 2  # of the student and the critic, with two blocks each


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.slow
def test_and_that_of_flex_attention(monkeypatch):
    """No kernel is built: a CPU has none for the backward pass."""

    def note(graph, inputs):
        operators.update(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph)

    operators, compile = Counter(), torch.compile
    backend = aot_autograd(fw_compiler=note, partition_fn=min_cut_rematerialization_partition)
    monkeypatch.setattr(torch, "compile", lambda f, **_: compile(f, backend=backend))
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    monkeypatch.setattr("stillhouse.models.wan.network.trains_by_flex", lambda *_: True)
    torch._dynamo.reset()
    model = built(*wan_run("self_forcing"), "compile=true", SELECTIVE).solver.student.module
    cond = Condition.of_text(torch.ones(1, 8, 16))
    model(torch.ones(1, *model.shape), torch.ones(1), cond).sum().backward()
    torch._dynamo.reset()
    assert operators["flex_attention"] == operators["flex_attention_backward"] == 1


def test_an_offloaded_teacher_visits_the_device_a_block_at_a_time():
    cfg = compose([*wan_run(), "autocast=false", "offload.frozen=true"]).cfg
    ctx = DenoiserContext(cfg, World(META), "test")
    teacher, visitors = ctx.teacher().model, []

    def away():
        return {name.split(".")[1] for name, p in teacher.named_parameters() if p.is_cpu}

    for block in teacher.blocks:
        block.norm2.register_forward_pre_hook(lambda *_: visitors.append(away()))
    x, text = torch.ones(1, *teacher.shape, device=META), torch.ones(1, 8, 16, device=META)
    assert teacher(x, torch.ones(1, device=META), Condition.of_text(text)).is_meta
    assert visitors == [{"1"}, {"0"}] and away() == {"0", "1"}


@pytest.mark.parametrize("recompute", ["false", "true", "selective"])
def test_gradients_pass_through_an_offloaded_teacher(recompute):
    argv = [*wan_run(), "autocast=false", "offload.frozen=true"]
    cfg = compose([*argv, f"activation_checkpointing={recompute}"]).cfg
    teacher = DenoiserContext(cfg, World(META), "test").teacher().model
    x = torch.ones(1, *teacher.shape, device=META, requires_grad=True)
    cond = Condition.of_text(torch.ones(1, 8, 16, device=META))
    teacher(x, torch.ones(1, device=META), cond).sum().backward()
    assert x.grad.is_meta and all(p.is_cpu for p in teacher.blocks.parameters())


def test_an_offloaded_optimizer_lends_out_one_parameters_moments_at_a_time():
    layer, lent = nn.Linear(2, 2), []
    optimizer = torch.optim.AdamW(layer.parameters(), fused=True)
    layer(torch.ones(2)).sum().backward()
    step_from_host(optimizer)
    homes = {p: state["exp_avg"] for p, state in optimizer.state.items()}

    def away(*_):
        lent.append([optimizer.state[p]["exp_avg"] is not home for p, home in homes.items()])

    optimizer.register_step_pre_hook(away)
    step_from_host(optimizer)
    away()
    assert lent == [[True, False], [False, True], [False, False]]


def test_settings_without_effect_are_named(caplog):
    assert unused_keys(compose(OFFLOAD)).keys() == {"offload.frozen", "offload.activations"}
    built(*wan_run(), "lora.rank=2", "offload.frozen=true", "vsa.sparsity=0.5", SELECTIVE)
    assert "other roles share" in caplog.text and "sparse attention too" in caplog.text
    with pytest.raises(UserError, match=r"offload\.optimizer needs adam or adamw"):
        built(*wan_run(), "offload.optimizer=true", "optim.optimizer=muon")
    with pytest.raises(UserError, match=r"Choices: .*selective"):
        compose(["activation_checkpointing=some"])


@pytest.mark.slow_except(args=["dmd"])
def test_a_run_resumes_exactly_with_everything_offloaded(args, finished):
    shutil.copytree(finished(*args), run := folder_of(*args))
    shutil.rmtree(step_folder(run, 20))
    assert_same_run(train(*args, SELECTIVE, *OFFLOAD), finished(*args))


@pytest.mark.slow
def test_so_do_two_sharded_ranks_in_bfloat16(teacher, train_on, tmp_path):
    argv = [*solver_arguments("dmd", teacher), "fsdp.use=true", "autocast=true"]
    plain = train_on(2, *argv).rename(tmp_path / "plain")
    shutil.rmtree(step_folder(train_on(2, *argv, SELECTIVE, *OFFLOAD), 20))
    assert_same_run(train_on(2, *argv, SELECTIVE, *OFFLOAD), plain)


@pytest.mark.parametrize("args", ["musicgen", "tts"], indirect=True)
@pytest.mark.slow
def test_sharded_audio_models_train_and_sample_in_bfloat16(args, one_shard):
    assert (train(*args, "fsdp.use=true", "autocast=true") / "samples").is_dir()


@pytest.mark.gpu
def test_on_a_gpu_the_offloaded_tensors_are_on_the_host():
    device = torch.device("cuda", 0)
    parts = built(*wan_run(), SELECTIVE, *OFFLOAD, device=device)
    expected, _ = trained(built(*wan_run(), device=device), device)
    torch.testing.assert_close(trained(parts, device)[0], expected, rtol=1e-2, atol=0)
    assert all(p.is_cpu for p in parts.solver.teacher.blocks.parameters())
    assert all(own["exp_avg"].is_cpu for own in parts.solver.critic.optimizer.state.values())


@pytest.mark.parametrize("lora", ["null", "2"])
@pytest.mark.slow
def test_forward_mode_passes_through_weights_that_are_gathered_in_bfloat16(lora, one_shard):
    argv = ["solver=meanflow", f"teacher={random_wan(depth=2)}", "dset=dummy", "recipe=none"]
    argv += ["dataset.batch_size=2", "meanflow.instant=0", "meanflow.power=0", "autocast=true"]
    alone, sharded = (
        next(steps_of(built(*argv, f"lora.rank={lora}", *more), CPU))["grad_norm"]
        for more in ([], ["fsdp.use=true", "activation_checkpointing=true"])
    )
    assert float(sharded) == pytest.approx(float(alone), rel=1e-3)
