"""Runs of Causal Forcing's three stages, long rollouts, and their scores."""

import itertools
import json
import signal

import pytest
import torch
from safetensors.torch import load_file
from support import (
    SHORT_VIDEO,
    assert_close_losses,
    assert_identical,
    assert_same_run,
    card,
    history,
    solver_arguments,
    train,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.data.moving_digits import MovingDigits
from stillhouse.engine.stream import Stream
from stillhouse.exporting.folder import export
from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.parents import parents_of

FOUR = "optim.max_updates=4"


@pytest.fixture(scope="module")
def first(video_teacher):
    window = ["causal.chunk_size=2", "causal.local_attn_size=4"]
    sampler = ["sampler.steps=2", "sampler.guidance=1.5"]
    return [*SHORT_VIDEO, f"continue_from={video_teacher}", *window, *sampler, FOUR]


@pytest.fixture(scope="module")
def stages(finished, first, video_teacher):
    """The overrides of each stage."""
    one = [*first, "flow.forcing=teacher"]
    two = [*solver_arguments("ode_init", finished(*one)), FOUR]
    three = [*solver_arguments("self_forcing", video_teacher), f"student={finished(*two)}", FOUR]
    three += ["self_forcing.extra_chunks=2", "score.long_rollout=2"]
    return {
        "teacher": one,
        "diffusion": [*first, "flow.forcing=diffusion"],
        "ode": two,
        "dmd": three,
    }


def test_a_many_step_causal_model_streams_and_exports(stages, finished, tmp_path):
    run = finished(*stages["teacher"])
    pipe, prompt = stillhouse.load(run, device="cpu"), "a two moving up"
    parts = list(pipe.stream(prompt, seed=1, frames=10))
    assert [part.shape[2] for part in parts] == [2] * 5
    assert_identical(torch.cat(parts, dim=2), video := pipe.generate(prompt, seed=1, frames=10))
    assert not torch.equal(video, pipe.generate(prompt, seed=1, frames=10, guidance=1))
    export(resolve(run), tmp_path / "out")
    exported = stillhouse.load(tmp_path / "out", device="cpu")
    assert_identical(exported.generate(prompt, seed=1, frames=10), video)


def test_a_causal_teachers_trajectories_keep_their_real_clips(stages, finished):
    run = finished(*stages["ode"])
    assert card(run)["model_config"]["causal"]["local_attn_size"] == 4  # as its teacher
    teacher = card(run)["parents"]["teacher"]["sha256"]
    markers = (run.parent.parent / "cache").glob("trajectories_*/complete.json")
    (marker,) = (path for path in markers if teacher in json.loads(path.read_text())["teacher"])
    states = load_file(marker.with_name("0000005.safetensors"))["states"]
    assert len(states) == 6
    assert_identical(states[-1:], MovingDigits().spread(21).read([5]).x)


def test_the_end_of_a_long_clip_is_scored(stages, finished):
    scores = history(finished(*stages["dmd"]))[-1]["evaluate"]
    assert scores["long/fd"] != scores["fd"]
    assert min(scores["long/jump_at_borders"], scores["long/jump_in_chunks"]) > 0
    later = evaluate(str(finished(*stages["teacher"])), ["score.long_rollout=4"], None)
    assert later.evaluation.scores.keys() >= {"fd", "long/fd", "long/direction"}


@pytest.mark.slow_except(stage=["teacher"])
@pytest.mark.parametrize("stage", ["teacher", "diffusion", "ode", "dmd"])
def test_a_stage_resumes_exactly(stages, finished, stage, monkeypatch):
    reference, step, calls = finished(*stages[stage]), Stream.__next__, itertools.count()

    def interrupted(self):
        if next(calls) == 1:
            signal.raise_signal(signal.SIGTERM)
        return step(self)

    monkeypatch.setattr(Stream, "__next__", interrupted)
    with pytest.raises(SystemExit):
        train(*stages[stage])
    assert_same_run(train(*stages[stage]), reference)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["fsdp.use=true", "parallel.sequence=2"])
@pytest.mark.parametrize("stage", ["teacher", "ode", "dmd"])
def test_two_ranks_train_a_stage_as_one_does(stages, finished, train_on, stage, layout):
    assert_close_losses(train_on(2, *stages[stage], layout), finished(*stages[stage]), 1e-3)


def test_the_recipe_names_all_its_parents():
    third = compose(["recipe=causal_forcing_moving_digits", "causal.chunk_size=3", "seed=1"])
    second = parents_of(third)["student"]
    first = parents_of(second)["teacher"]
    assert (second.cfg.solver, first.cfg.flow.forcing) == ("ode_init", "teacher")
    assert first.cfg.causal.chunk_size == 3 and first.cfg.seed == 0
    assert parents_of(first)["continue_from"].delta == parents_of(third)["teacher"].delta


def test_a_bidirectional_teachers_recipe_takes_no_causal_keys():
    argv = ["solver=ode_init", "ode_init.teacher_recipe=flow_moving_digits", "causal.chunk_size=3"]
    assert parents_of(compose(argv))["teacher"].delta == compose(["dset=moving_digits"]).delta


def test_an_error_in_a_parents_recipe_names_that_parent():
    with pytest.raises(UserError, match="teacher=auto is a run of solver=flow with recipe=dmd_"):
        parents_of(compose(["solver=ode_init", "ode_init.teacher_recipe=dmd_digits"]))


def test_a_long_rollout_without_forcing_blames_that_key():
    run = compose(["dset=moving_digits", "score.long_rollout=2"])
    assert unused_keys(run) == {"score.long_rollout": "flow.forcing=null"}


def test_the_second_stage_is_scored_at_another_chunk_size(stages, finished):
    later = evaluate(str(finished(*stages["ode"])), ["causal.chunk_size=1"], None)
    assert later.evaluation.scores["fd"] > 0


@pytest.mark.slow
def test_latent_clips_pass_through_all_stages(wan, prepared):
    data = ["dset=videos", f"datasource.train={prepared}", "optim.max_updates=2", "device=cpu"]
    data += ["dataset.batch_size=2", "dataset.generate.num_samples=1", "causal.chunk_size=1"]
    one = train(*data, f"continue_from={wan}", "flow.forcing=teacher", "sampler.steps=2")
    two = train("solver=ode_init", *data, f"teacher={one}", "ode_init.teacher_steps=2")
    three = ["solver=self_forcing", *data, f"teacher={wan}", f"student={two}"]
    three += ["self_forcing.extra_chunks=3", "compare.teacher_steps=1", "dmd.steps=[1000]"]
    scores = history(train(*three, "score.long_rollout=2"))[-1]["evaluate"]
    assert scores["long/jump_at_borders"] > 0 and scores["long/fd"] > 0
    with pytest.raises(UserError, match="have no other"):
        train(*three, "causal.chunk_size=9")


@pytest.mark.parametrize(
    ("stage", "extra", "named"),
    [
        ("teacher", "dataset.fixed_noise=true", "a noise level for each chunk"),
        ("teacher", "sampler.method=scheduler", "euler or heun"),
        ("teacher", "flow.forcing=self", "Choices: teacher, diffusion"),
        ("ode", "causal.chunk_size=3", "Set causal.chunk_size=2"),
        ("dmd", "score.features=null", "score.long_rollout needs a score"),
    ],
)
def test_settings_that_cannot_work_are_refused(stages, stage, extra, named):
    with pytest.raises(UserError, match=named):
        train(*stages[stage], extra)
