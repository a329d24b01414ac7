"""The trajectory cache, the chain of parents, and streaming."""

import json
import shutil
import signal
import weakref

import pytest
import torch
from clips import read_mp4
from commands import STILLHOUSE
from safetensors.torch import load_file
from support import (
    SHORT_VIDEO,
    assert_identical,
    assert_same_run,
    card,
    folder_of,
    solver_arguments,
    train,
)
from torch.utils.flop_counter import FlopCounterMode

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.rng import Rng
from stillhouse.builders.networks import NetworkBuilder
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.data.trajectories import Trajectories
from stillhouse.exporting.folder import export
from stillhouse.launch.parents import parents_of
from stillhouse.models.causal import KVCache
from stillhouse.sampling.samplers import FlowSampler
from stillhouse.solvers.ode_init import ODEInitSolver


@pytest.fixture
def ode(video_teacher):
    return [*solver_arguments("ode_init", video_teacher), "optim.max_updates=2"]


def caches(outputs):
    return sorted((outputs / "cache").glob("trajectories_*"))


def contents(cache):
    return {path.name: load_file(path) for path in cache.glob("*.safetensors")}


def test_the_published_times_are_states_of_the_teachers_grid():
    config = compose(["solver=ode_init", "model=wan/1.3b"]).cfg.ode_init
    assert [config.levels.index(sigma) for sigma in config.sigmas] == [1, 12, 24, 36]
    assert config.sigmas[1:] == pytest.approx([15 / 16, 5 / 6, 5 / 8]) and len(config.levels) == 49


def test_a_trajectory_ends_at_the_guided_teachers_sample(ode, video_teacher, outputs):
    train(*ode, "ode_init.times=[1000,833,0]")
    (cache,) = caches(outputs)
    stored, pipe = (
        load_file(cache / "0000005.safetensors"),
        stillhouse.load(video_teacher, device="cpu"),
    )
    cond, empty = Condition.of_text(stored["text"][None]), pipe._encoders.embed([""])
    rng = Rng("trajectory", rows=range(5, 6))
    end = FlowSampler("euler", 4, 5.0, 1.5)(
        pipe.model, (1, 6, 12, 12), cond, rng.fork(), lambda _: empty
    )
    assert_identical(stored["states"][:1], rng.normal(1, 6, 12, 12))
    torch.testing.assert_close(stored["states"][2:], end, atol=1e-5, rtol=0)
    assert stored["sigmas"].tolist() == pytest.approx([1, 5 / 6])
    assert json.loads((cache / "complete.json").read_text())["count"] == len(contents(cache))


@pytest.mark.slow
def test_the_cache_is_keyed_on_what_determines_it(ode, video_teacher, finished, outputs):
    train(*ode)
    train(*ode, "seed=1", "optim.lr=1e-2", "causal.chunk_size=3")
    other = finished(*SHORT_VIDEO, f"continue_from={video_teacher}", "optim.max_updates=2")
    changes = ["ode_init.guidance=2", "ode_init.shift=4", "ode_init.teacher_steps=5"]
    changes += ["ode_init.times=[1000,0]", "ode_init.trajectories=9", "negative_prompt=blur"]
    changes += [f"teacher={other}", "dataset.train.num_samples=50", "autocast=true"]
    for count, change in enumerate(changes, start=2):
        train(*ode, change)
        assert len(caches(outputs)) == count, change


def test_tracing_resumes_and_then_frees_the_teacher(ode, finished, outputs, monkeypatch):
    reference, write, written, teachers = finished(*ode), Trajectories.write, [], []
    network, step = NetworkBuilder.network, ODEInitSolver.step

    def interrupted(self, index, *tensors):
        written.append(index)
        if len(written) == 10:
            signal.raise_signal(signal.SIGTERM)
        write(self, index, *tensors)

    def watched(self, role, *arguments):
        model = network(self, role, *arguments)
        if role is None:
            teachers.append(weakref.ref(model.proj_out.weight))
        return model

    def stepping(*arguments):
        assert all(teacher() is None for teacher in teachers)
        return step(*arguments)

    monkeypatch.setattr(Trajectories, "write", interrupted)
    monkeypatch.setattr(NetworkBuilder, "network", watched)
    monkeypatch.setattr(ODEInitSolver, "step", stepping)
    with pytest.raises(SystemExit):
        train(*ode)
    assert len(written) == 16 and not (caches(outputs)[0] / "complete.json").exists()
    assert_same_run(train(*ode), reference)
    assert written == list(range(21))
    assert len(teachers) == 3  # twice to trace, and once to show beside the student
    train(*ode, "seed=1")
    assert written == list(range(21)) and len(teachers) == 4


def test_sharded_ranks_fill_the_same_cache(ode, finished, train_on, outputs):
    train_on(2, *ode, "fsdp.use=true")
    (cache,) = caches(outputs)
    alone = finished(*ode).parent.parent / "cache" / cache.name
    torch.testing.assert_close(contents(cache), contents(alone), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_self_forcing_trains_the_chain_before_it(home, text_encoder):
    (home / "config/dset/brief.yaml").write_text(
        "# @package _global_\ndefaults: [moving_digits, _self_]\nscore: {features: null}\n"
        "optim: {max_updates: 2}\n"
        "dataset: {batch_size: 2, train: {num_samples: 4}, generate: {num_samples: 1}}"
    )
    data = ["dset=brief", "model=wan/micro", f"model.text_encoder={text_encoder}", "device=cpu"]
    run = train("solver=self_forcing", *data)
    teacher, start = folder_of(*data), folder_of("solver=ode_init", *data)
    assert {role: each["reference"] for role, each in card(run)["parents"].items()} == {
        "teacher": f"//sig/{teacher.name}",
        "student": f"//sig/{start.name}",
        "student.teacher": f"//sig/{teacher.name}",
    }
    shutil.rmtree(start)  # which it needed only to begin
    assert not train("solver=self_forcing", *data).with_name(start.name).exists()
    shaped = compose(["solver=self_forcing", "causal.chunk_size=1", "negative_prompt=x", "seed=1"])
    assert parents_of(shaped)["student"].delta.keys() >= {"causal.chunk_size", "negative_prompt"}
    tuned = train(*data, "continue_from=auto", "lora.rank=2")
    assert card(tuned)["parents"]["continue_from"]["reference"] == f"//sig/{teacher.name}"


def test_auto_never_trains_a_large_model(wan, prepared, monkeypatch):
    with pytest.raises(UserError, match="student=auto would train a model of a published size"):
        parents_of(compose(["solver=self_forcing", "model=wan/14b"]))
    monkeypatch.setattr("stillhouse.launch.parents.SMALL_BYTES", 100)
    with pytest.raises(UserError, match="student=auto would train"):
        train(
            "solver=self_forcing", "dset=videos", f"datasource.train={prepared}", f"teacher={wan}"
        )


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        (["causal.local_attn_size=2"], "at least 3"),
        (["vsa.sparsity=0.5"], "not both"),
        (["dmd.rollout=data_latent"], "always simulates"),
        (["self_forcing.start_gradient_frame=6"], "leaves none"),
        (["dset=debug", "teacher=auto"], "needs videos"),
    ],
)
def test_settings_that_cannot_work_are_refused(video_teacher, extra, named):
    with pytest.raises(UserError, match=named):
        train(*solver_arguments("self_forcing", video_teacher), *extra)


@pytest.fixture(scope="module")
def causal(finished, wan, prepared):
    data = ["dset=videos", f"datasource.train={prepared}", f"teacher={wan}", "optim.max_updates=1"]
    window = ["causal.chunk_size=2", "causal.local_attn_size=5", "causal.sink_size=1"]
    return finished("solver=ode_init", *data, *window, "ode_init.teacher_steps=2", "device=cpu")


def test_small_settings_on_a_pretrained_models_child_get_a_warning(causal, prepared, caplog):
    train(
        "dset=videos",
        f"datasource.train={prepared}",
        f"continue_from={causal}",
        "execute_only=valid",
    )
    assert "Did you mean recipe=flow_videos_pretrained" in caplog.text
    assert "is causal, and sees all frames here" in caplog.text


def test_a_stream_is_the_video_in_parts(causal, wan):
    pipe, prompts = stillhouse.load(causal, device="cpu"), ["a cat", "a longer prompt"]
    parts = list(pipe.stream(prompts, seed=2, frames=25))
    assert [part.shape[2] for part in parts] == [9, 8, 8] and not parts[0].requires_grad
    torch.testing.assert_close(torch.cat(parts, 2), pipe.generate(prompts, seed=2, frames=25))
    with pytest.raises(UserError, match="Only a causal model streams"):
        stillhouse.load(wan).stream("a cat")


@pytest.mark.slow
def test_ten_times_the_length_costs_the_same_for_each_chunk(causal, monkeypatch):
    commit, held, flops = KVCache.commit, [], []

    def measured(self, *arguments):
        commit(self, *arguments)
        tensors = [t for layers in self.frames.values() for kv in layers for t in kv]
        held.append(
            sum(
                {
                    t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors
                }.values()
            )
        )

    monkeypatch.setattr(KVCache, "commit", measured)
    stream = stillhouse.load(causal, device="cpu").stream("a cat", frames=237, height=16, width=16)
    for _ in range(29):
        with FlopCounterMode(display=False) as counter:
            assert next(stream).isfinite().all()
        flops.append(counter.get_total_flops())
    assert len(set(held[2:])) == 1 and len(set(flops[3:])) == 1 and len(list(stream)) == 1


def test_sample_writes_an_mp4_of_the_video(video_teacher, causal, start, tmp_path):
    start(
        *STILLHOUSE, "sample", str(causal), "--prompt", "a cat", "--frames", "41", "-o", "a/B.MP4"
    ).succeed()
    video, rate = read_mp4(tmp_path / "a/B.MP4")
    expected = stillhouse.load(causal, device="cpu").generate("a cat", frames=41)[0]
    assert rate == 16 and (torch.from_numpy(video) - expected).mean(0).abs().mean() < 0.03
    wrong = start(*STILLHOUSE, "sample", str(causal), "--prompt", "a cat", "-o", "a.png")
    assert wrong.wait() == 1 and "must end in .mp4" in wrong.output


def test_a_model_with_no_vae_exports_for_diffusers_class(video_teacher, tmp_path):
    from diffusers import WanTransformer3DModel

    export(resolve(video_teacher), tmp_path / "out")
    ours, x, text = (
        stillhouse.load(tmp_path / "out", device="cpu").model,
        torch.randn(1, 1, 6, 12, 12),
        torch.randn(1, 32, 32),
    )
    theirs = WanTransformer3DModel.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(
        theirs(x, torch.tensor([500.0]), text).sample,
        ours(x, torch.tensor([0.5]), Condition.of_text(text)),
    )
