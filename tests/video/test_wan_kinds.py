"""Each released kind of Wan trains, resumes, shards and exports."""

import shutil

import pytest
from support import assert_close_losses, assert_same_run, folder_of, train
from toys import exported_samples, picture
from wans import KINDS, arguments, assert_close, our_videos, stock_pipeline, stock_videos

from stillhouse.base.layout import step_folder
from stillhouse.cards.references import resolve
from stillhouse.exporting.folder import export

RUNS = {"full": ["flow"], "lora": ["flow", "lora.rank=2"], "dmd": ["dmd"]}
QUICK = {("wan21-i2v", "lora")}


def resumed(whole, argv, run):
    """Take a finished run back to its first epoch, in this test's folder, and train it on."""
    folder = shutil.copytree(whole, folder_of(*argv))
    shutil.rmtree(step_folder(folder, 4))
    (folder / ".done").unlink()
    return run(*argv)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(kind, name, marks=[pytest.mark.slow] * ((kind, name) not in QUICK))
        for kind in KINDS
        for name in RUNS
    ],
)
def test_it_trains_resumes_and_exports(release, encoded, finished, tmp_path, kind, name):
    solver, *more = RUNS[name]
    whole = finished(*(argv := arguments(solver, release(kind), encoded(kind), *more)))
    assert_same_run(resumed(whole, argv, train), whole)
    before = dict(resolve(release(kind)).tensors())
    assert any(not tensor.equal(before[key]) for key, tensor in resolve(whole).tensors())
    assert_close(*exported_samples(whole, tmp_path / "out"))


@pytest.mark.slow
def test_an_exported_ti2v_takes_a_picture_in_diffusers(release, encoded, tmp_path):
    run = train(*arguments("flow", release("wan22-ti2v"), encoded("wan22-ti2v"), "sampler.steps=4"))
    export(resolve(run), tmp_path / "out")
    theirs = stock_videos(stock_pipeline(tmp_path / "out", image=True), image=picture())
    assert_close(our_videos(run, image=picture()), theirs)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("kind", KINDS)
def test_two_sharded_ranks_train_as_one_process(release, encoded, finished, train_on, kind, name):
    solver, *more = RUNS[name]
    argv = arguments(solver, release(kind), encoded(kind), *more)
    sharded = train_on(2, *argv, "fsdp.use=true")
    assert_close_losses(sharded, finished(*argv), rtol=1e-3)
    whole = sharded.rename(sharded.with_name("whole"))
    assert_same_run(resumed(whole, argv, lambda *a: train_on(2, *a, "fsdp.use=true")), whole)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_two_ranks_that_share_each_clip_train_as_one(release, encoded, finished, train_on, kind):
    argv = arguments("dmd", release(kind), encoded(kind))
    shared = train_on(2, *argv, "parallel.sequence=2", "fsdp.use=true")
    assert_close_losses(shared, finished(*argv), rtol=1e-3)


@pytest.mark.slow
def test_sharded_ranks_that_need_different_experts_run_both(release, encoded, finished, train_on):
    """Consistency distillation draws each sample's level with no regard to the boundary."""
    argv = arguments("flow", "", encoded("wan22-t2v"), "recipe=none", "compare.teacher_steps=2")
    argv = ["solver=consistency", f"teacher={release('wan22-t2v')}", *argv[4:]]
    argv += ["consistency.shift=7"]
    assert_close_losses(train_on(2, *argv, "fsdp.use=true"), finished(*argv), rtol=1e-3)
