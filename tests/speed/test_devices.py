"""What a GPU would suffer, found without one."""

import json
import traceback
from collections import Counter

import pytest
import torch
from steps import prepared_steps
from support import SHORT, history, solver_arguments, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.solvers import random_wan, training
from stillhouse.base.rng import CPU, Rng
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.models.tts import network as tts
from stillhouse.planning.trace import meta_setup

aten, META = torch.ops.aten, torch.device("meta")


class Waits(TorchDispatchMode):
    """Counts the copies that would wait for the device. To read a value from it is an error."""

    def __init__(self):
        super().__init__()
        self.found = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **(kwargs := kwargs or {}))
        given = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        copying = operator in (aten._to_copy.default, aten.copy_.default)
        from_the_host = any(t.is_cpu and (t.ndim or copying) for t in given)
        on_the_device = any(getattr(t, "is_meta", False) for t in tree_leaves(out))
        from_a_list = operator is aten.lift_fresh.default
        if on_the_device and (from_the_host or from_a_list) and not kwargs.get("non_blocking"):
            ours = [frame for frame in traceback.extract_stack() if "stillhouse/" in frame.filename]
            self.found[f"{operator} in {ours[-1].line}"] += 1
        return out


@pytest.fixture
def on_meta(monkeypatch):
    """It stands for a GPU, but has no autocast and no fused optimizer."""
    start = torch.autocast.__init__
    monkeypatch.setattr(
        torch.autocast, "__init__", lambda own, _, *a, **k: start(own, "cpu", *a, **k)
    )

    def waits(argv):
        optimizers = ["optim.optimizer=muon"]
        optimizers += ["dmd.critic_optim.optimizer=muon"] * hasattr(compose(argv).cfg, "dmd")
        optimizers += ["ladd.head.optim.optimizer=muon"] * hasattr(compose(argv).cfg, "ladd")
        optimizers += ["rcm.critic_optim.optimizer=muon"] * ("solver=rcm" in argv)
        run = compose([*argv, *optimizers, "optim.accumulate=2"])
        parts = meta_setup(run, run.cfg, World(META), None)
        for _ in range(2):  # the first sends tables and the empty prompt, which then stay
            for learner in parts.solver.learners.values():
                learner.updates = 15  # the student's turn, and past the start of any codebooks
            with Waits() as seen:
                metrics = parts.solver.step(parts.data, Rng(0, device=META))
        assert metrics["loss"].is_meta
        return dict(seen.found)

    return waits


def test_no_step_waits_for_its_device_or_leaves_it(args, on_meta):
    assert on_meta(args) == {}


def test_nor_do_the_later_parts_of_dmd(teacher, on_meta):
    later = ["dmd.divergence=jeffreys", "dmd.decoupled=true", "dmd.gan.head.optim.optimizer=muon"]
    assert on_meta([*solver_arguments("dmd", teacher), *later]) == {}


@pytest.mark.parametrize(
    "argv",
    [
        "solver=compression model=seanet/small dataset.segment_duration=0.02",
        "recipe=dmd_qwen_image_tiny",
        "dset=dummy continue_from=toy-wan dataset.height=32 dataset.width=32 vsa.sparsity=0.5",
    ],
)
@pytest.mark.slow
def test_nor_does_that_of_another_network(argv, on_meta):
    assert on_meta(argv.split()) == {}


def test_the_count_sees_a_wait():
    x = torch.ones(2, device=META)
    with Waits() as seen, pytest.raises(IndexError):  # it comes from no line of ours
        x.copy_(torch.ones(2))
    with seen, pytest.raises(RuntimeError):
        bool(x.sum())


@pytest.mark.gpu
def test_no_step_waits_for_a_gpu(args):
    device = torch.device("cuda", 0)
    parts = assemble(compose(args).cfg, World(device), "test")
    next(prepared_steps(parts, device))
    batches, kind = next(parts.data), type(parts.data)
    parts.data.__class__ = type("Loaded", (kind,), {"__next__": lambda _: batches})
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = parts.solver.step(parts.data, Rng(0, device=device))["loss"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.fixture
def graphs(monkeypatch):
    """Those that Dynamo traces. No kernels are built."""
    found, compile = [], torch.compile

    def backend(graph, inputs, **options):
        found.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **own: compile(f, **own | {"backend": backend}))
    torch._dynamo.reset()
    counters.clear()
    yield found
    torch._dynamo.reset()


@pytest.mark.slow_except(args=["dmd", "ode_init", "musicgen"])
def test_blocks_compile_whole_and_once(args, graphs):
    if args[0] == "solver=tts":
        pytest.skip("on a CPU, its attention loops over the documents outside the graph")
    parts = assemble(compose([*args, "compile=true"]).cfg, World(), "test")
    steps = prepared_steps(parts, CPU)
    counts = [len(graphs) for _ in zip(steps, range(8), strict=False)]
    assert 0 < counts[3] == counts[-1] <= 16 and not counters["graph_break"], counts


def test_sparse_blocks_compile_although_they_are_recomputed(graphs):
    argv = [f"continue_from={random_wan(depth=2)}", "dset=dummy", "dataset.batch_size=1"]
    argv += ["vsa.sparsity=0.5", "activation_checkpointing=true"]
    eager, compiled = (next(training([*argv, f"compile={c}"], CPU)) for c in (False, True))
    torch.testing.assert_close(compiled["grad_norm"], eager["grad_norm"])
    assert graphs


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_packs_compile_whole_and_once_with_flex_attention(codec, graphs, monkeypatch):
    monkeypatch.setattr(tts, "trains_by_flex", lambda *_: True)
    argv = ["solver=tts", f"compression_model_checkpoint={codec}", "dataset.train.num_samples=40"]
    parts = assemble(compose([*argv, "compile=true"]).cfg, World(), "test")
    batches = [next(parts.data)[0] for _ in range(3)]
    with torch.no_grad():
        counts = [len(graphs) for _ in map(parts.solver.summed_errors, batches)]
    assert len({tuple(batch.inputs.lengths) for batch in batches}) > 1
    assert 0 < counts[0] == counts[-1] <= 2 and not counters["graph_break"]


def test_a_run_logs_its_speed_and_can_write_a_trace(finished):
    run = train(*SHORT, "profiler.enabled=true", "profiler.wait=18", "profiler.updates=3")
    assert run.name == finished(*SHORT).name and history(run) == history(finished(*SHORT))
    events = json.loads((run / "profiler" / "trace.0.json").read_text())["traceEvents"]
    names = {event.get("name") for event in events}
    assert {n for n in range(1, 21) if f"update {n}" in names} == {18, 19, 20}
    assert "aten::addmm" in names and not (finished(*SHORT) / "profiler").exists()
    last, log = (
        json.loads((run / "history.json").read_text())[-1],
        (run / "solver.log.0").read_text(),
    )
    assert last["train"]["samples_per_s"] > 0 and last["train"]["peak_memory_gb"] > 0.01
    assert "samples/s | peak memory" in log
    curves = EventAccumulator(str(run / "tensorboard")).Reload()
    assert len(curves.Scalars("speed/samples_per_s")) == 20
