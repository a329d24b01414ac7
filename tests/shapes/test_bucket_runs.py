"""Training, scoring, sampling and planning on data of several shapes."""

import json
import shutil

import numpy as np
import pytest
import torch
from clips import read_mp4
from commands import DORA
from mixed import BRIEF, command
from PIL import Image
from support import (
    REPO,
    assert_close_losses,
    assert_same_run,
    card,
    folder_of,
    history,
    logged,
    train,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import step_folder
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.data.prepared import PreparedImages
from stillhouse.engine.world import World
from stillhouse.pipelines.pictures import on_canvas, side_by_side
from stillhouse.planning.forecast import Forecast
from stillhouse.reports.runs import Run
from stillhouse.reports.sheets import cut

RUNS = [
    *(("flow", "images"), ("dmd", "images"), ("consistency", "images"), ("flow", "videos")),
    *(("dmd", "videos"), ("ode_init", "videos"), ("self_forcing", "videos")),
]


def assert_close_runs(a, b):
    assert_close_losses(a, b, rtol=1e-3)
    for ours, theirs in zip(history(a), history(b), strict=True):
        assert ours["valid"] == pytest.approx(theirs["valid"], rel=1e-2, abs=1e-3)


@pytest.mark.parametrize(("solver", "kind"), RUNS)
@pytest.mark.slow_except(solver=["flow"], kind=["images"])
def test_a_run_resumes_exactly(solver, kind, brief, finished):
    whole = finished(*(argv := brief(solver, kind)))
    shutil.rmtree(step_folder(shutil.copytree(whole, folder_of(*argv)), 8))
    assert_same_run(train(*argv), whole)


@pytest.mark.parametrize(("solver", "kind"), RUNS)
@pytest.mark.slow_except(solver=["flow"], kind=["images"])
def test_sharded_ranks_that_accumulate_match_one_process(solver, kind, brief, finished, train_on):
    whole = finished(*(argv := brief(solver, kind)))
    assert_close_runs(train_on(2, *argv, "fsdp.use=true", "optim.accumulate=2"), whole)


@pytest.mark.slow
def test_ranks_that_share_sequences_match_one_process(brief, finished, train_on):
    whole = finished(*(argv := brief("dmd", "videos")))
    assert_close_runs(train_on(4, *argv, "fsdp.use=true", "parallel.sequence=2"), whole)


@pytest.mark.slow
def test_three_replicas_match_one_process(brief, finished, train_on):
    assert_close_runs(train_on(3, *brief("flow", "images")), finished(*brief("flow", "images")))


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that are compiled, by a backend that runs them as they are."""
    found, compile = [], torch.compile

    def backend(graph, inputs):
        found.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(
        torch, "compile", lambda f, dynamic, **_: compile(f, backend=backend, dynamic=dynamic)
    )
    yield found
    torch.compiler.reset()


@pytest.mark.parametrize(("solver", "kind"), RUNS[:5])
@pytest.mark.slow_except(solver=["flow"], kind=["images"])
def test_each_shape_is_compiled_once(solver, kind, brief, finished, graphs):
    """Batches of 7 pictures are 4 and 3, and those of 5 clips 3 and 2."""
    argv = brief(solver, kind) + ["dmd.interval=1", "dmd.last_step_only=true"] * (solver == "dmd")
    eager = finished(*argv)
    train(*argv, "compile=true", "optim.max_updates=1")
    for_one_shape = len(graphs)
    graphs.clear()
    torch.compiler.reset()
    assert_close_losses(train(*argv, "compile=true"), eager, rtol=1e-3)
    assert len(graphs) == 3 * for_one_shape > 0


def test_a_fresh_dit_samples_at_every_shape_and_exports(brief, finished, bucketed, tmp_path):
    run = finished(*brief("flow", "images"))
    command("export", run, tmp_path / "exported")
    ours, exported = stillhouse.load(run), stillhouse.load(tmp_path / "exported")
    assert ours.generate("a").shape == (1, 3, 12, 20)  # the commonest
    for _, height, width in (*PreparedImages(bucketed["images"]).shapes, (3, 40, 32)):
        x = ours.generate("a", height=height, width=width)
        assert x.shape == (1, 3, height, width)
        assert x.equal(exported.generate("a", height=height, width=width))
    with pytest.raises(UserError, match="multiple of 4"):
        ours.generate("a", height=18)


def test_a_run_has_scores_and_a_report(brief, finished, capsys):
    whole = finished(*(argv := brief("flow", "images")))
    run = shutil.copytree(whole, folder_of(*argv))
    capsys.readouterr()
    command("evaluate", run, "--json")
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert scores["fd"] == pytest.approx(history(run)[-1]["evaluate"]["fd"]) and scores["fd"] > 0
    assert Run.at(run).scores["fd"] > 0 and "<img" in (run / "report.html").read_text()


def test_clips_are_held_out_and_previewed_at_their_shapes(brief, finished):
    run = finished(
        *brief("flow", "videos"), "dataset.generate.num_samples=10", "optim.max_updates=1"
    )
    last = history(run)[-1]
    assert last["valid"]["loss"] > 0 and last["valid"]["fd"] > 0
    made = {
        read_mp4(path)[0].shape[1] for path in (run / last["generate"]["samples"]).glob("*.mp4")
    }
    assert made == {5, 9}
    assert stillhouse.load(run).generate("a", height=16, width=16, frames=5).shape[2:] == (
        5,
        16,
        16,
    )


def test_the_config_may_choose_the_cards_size(brief):
    argv = [*brief("flow", "images"), "optim.max_updates=1"]
    assert card(train(*argv, "dataset.height=16"))["model_config"]["image_size"] == [16, 16]
    with pytest.raises(UserError, match="height is 12 or 16 or 24"):
        train(*argv, "dataset.height=20")


@pytest.mark.parametrize("dset", ["images", "dummy", "digits"])
def test_pictures_of_one_shape_keep_it_whatever_the_config_says(dset, pictures, tmp_path, caplog):
    """The first release took such a config, so its runs must resume."""
    argv = [f"dset={dset}", "model=dit/micro", "dataset.height=64"]
    if dset == "images":
        command("prepare", "images", pictures, tmp_path / "one", "--size", 8, "--labels", "none")
        argv += [f"datasource.train={tmp_path}/one"]
    setup = assemble((run := compose(argv)).cfg, World(), "test")
    assert next(setup.data)[0].x.shape[2] == (16 if dset == "dummy" else 8)
    assert ("dataset.height=64 has no effect" in caplog.text) != bool(unused_keys(run))


@pytest.mark.slow
def test_a_causal_students_card_has_the_longest_clips(brief, clips, tmp_path):
    source = shutil.copytree(clips, tmp_path / "in", ignore=shutil.ignore_patterns("[1-4].*"))
    command("prepare", "videos", source, tmp_path / "data", "--buckets", "--size", 16)
    argv = [*brief("self_forcing", "videos"), f"datasource.train={tmp_path}/data"]
    assert card(train(*argv, "optim.max_updates=1"))["model_config"]["size"] == [9, 12, 20]


def test_a_model_of_one_shape_is_refused(brief, pictures, bucketed, tmp_path):
    command("prepare", "images", pictures, tmp_path / "one", "--height", 12, "--width", 20)
    run = train(*brief("flow", "images"), f"datasource.train={tmp_path}/one", "optim.max_updates=1")
    argv = ["dset=images", f"datasource.train={bucketed['images']}", *BRIEF]
    with pytest.raises(UserError, match="alone, and the data has 3 shapes"):
        train(*argv, "solver=dmd", f"teacher={run}")


@pytest.mark.parametrize("solver", ["flow", "consistency"])
def test_the_largest_bucket_decides_a_plan(solver, brief):
    forecast = Forecast(compose(brief(solver, "videos")), gpus=1)
    assert forecast.meta_setup.sample == "3x9x12x20 values"
    cut = Forecast(compose([*brief(solver, "videos"), "dataset.latent_frames=5"]), gpus=1)
    assert cut.meta_setup.sample == "3x5x16x16 values"


def test_a_sheet_of_mixed_shapes_can_be_cut_into_its_samples():
    samples = [-torch.ones(3, *size) for size in [(28, 36), (32, 32), (24, 44), (28, 36)]]
    sheet = np.asarray(side_by_side({"model": on_canvas(samples)}, ["a", "b"]))
    dark = cut(sheet[None], 2, ["model"])["model"].reshape(4, -1, 3).max(axis=2) == 0
    assert dark.sum(axis=1).tolist() == [x[0].numel() for x in samples]


@pytest.mark.slow
def test_a_plug_ins_solver_trains(brief, start):
    home = {"STILLHOUSE_HOME": str(REPO / "examples" / "home")}
    start(*DORA, "run", *brief("reflow", "images"), "reflow.teacher_steps=2", env=home).succeed()


@pytest.mark.parametrize("encoded", [True, False])
@pytest.mark.parametrize("toy", ["toy-qwen-image", "toy-wan"])
@pytest.mark.slow_except(toy=["toy-qwen-image"], encoded=[True])
def test_a_released_model_trains_on_buckets(toy, encoded, pictures, clips, tmp_path):
    kind, source = ("videos", clips) if toy == "toy-wan" else ("images", pictures)
    flags = ["--size", 48, "--encode", toy] if encoded else ["--size", 128]
    flags += ["--frames", 9, "--fps", 8] * (kind == "videos")
    command("prepare", kind, source, tmp_path / "data", "--buckets", *flags)
    argv = [f"dset={kind}", f"datasource.train={tmp_path}/data", *BRIEF, "optim.max_updates=4"]
    run = train(*argv, f"continue_from={toy}", "sampler.steps=1", "score.features=pixels")
    assert all(row["loss"] > 0 for row in logged(run)) and history(run)[-1]["valid"]["fd"] > 0
    height, width = stillhouse.load(run).generate("a").shape[-2:]
    assert 1.4 < width / height < 2.1


def test_buckets_that_a_model_cannot_take_are_refused(pictures, tmp_path):
    command("prepare", "images", pictures, tmp_path / "data", "--buckets", "--size", 64)
    with pytest.raises(UserError, match=r"(?s)multiples of 2.*--encode"):
        train("dset=images", f"datasource.train={tmp_path}/data", "continue_from=toy-qwen-image")


@pytest.mark.parametrize("how", ["listed", "encoded"])
@pytest.mark.slow_except(how=["listed"])
def test_an_image_model_distils_from_prompts_alone(how, tmp_path, caplog):
    (data := tmp_path / "my prompts.TXT").write_text("\ufeffa cat\r\n\r\nein Bär\r\n")
    if how == "encoded":
        command("prepare", "images", data, data := tmp_path / "out", "--encode", "toy-qwen-image")
    argv = ["solver=dmd", "teacher=toy-qwen-image", "dset=images", f"datasource.train={data}"]
    argv += [*BRIEF, "optim.max_updates=2", "compare.teacher_steps=1"]
    argv += ["dataset.height=32", "dataset.width=48"]
    run = train(*argv)
    assert logged(run)[0]["student_grad_norm"] > 0 and not history(run)[-1]["evaluate"]
    assert stillhouse.load(run).generate("a cat").shape == (1, 3, 32, 48)
    assert Image.open(run / history(run)[-1]["generate"]["samples"]).width > 3 * 48
    assert Forecast(compose(argv), gpus=1).meta_setup.sample == "16x4x6 values"
    for change, named in [
        ("dmd.gan.weight=1", "needs images, and this data has only prompts"),
        ("dataset.height=40", "multiple of 16"),
        ("dset=videos", "makes images|prepared images"),
    ]:
        with pytest.raises(UserError, match=named):
            train(*argv, change)
